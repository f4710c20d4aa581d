//! This module recognizes the RDMA plugin where it runs as a container, or under NVIDIA's network
//! operator.

use devplug_config::Problem;
use devplug_manifests::installation::{Installation, file_name};
use devplug_manifests::place::Place;
use devplug_manifests::tree::{Node, Value};

use super::pool::{CONFIG_LIST, SELECTORS};

const IMAGE: &str = "rdma-shared-dev";
/// The operator's chart gives this `rdmaHcaMax` to a resource that has none.
const CHART_HCA_MAX: &str = "63";

pub(super) fn by_settings(place: &Place) -> Option<Installation> {
    if place.key == "rdmaSharedDevicePlugin" {
        return network_operator(place.node);
    }
    let is_plugin =
        place.is_container() && place.node.has_any(&["image"]) && place.image()?.contains(IMAGE);
    let installation = is_plugin.then(|| Installation::of_container(place))?;
    let key = installation.flag("config-file").and_then(file_name);
    Some(Installation { default_key: key.or(Some("config.json".to_owned())), ..installation })
}

/// Reads `rdmaSharedDevicePlugin` of a NicClusterPolicy, or of the operator's values.
fn network_operator(settings: &Node) -> Option<Installation> {
    let mut installation =
        Installation { turned_off: settings.if_false("deploy"), ..Installation::default() };
    let of_chart = |resources: &Node| {
        resources.with_map([(
            CONFIG_LIST,
            resources.with_list(resources.items().iter().map(chart_pool)),
        )])
    };
    let config = match (settings.get("config"), settings.get("resources")) {
        (Some(config), _) => config.clone(),
        (None, Some(resources)) if !resources.is_map() => of_chart(resources),
        _ if settings.flag_at("deploy") == Some(true) => {
            let message = "there are no `resources` here, so the chart's default counts";
            installation.warnings.push(settings.problem(message));
            let vendors = settings.with_list([settings.with_text("15b3")]);
            let name = settings.with_text("rdma_shared_device_a");
            of_chart(
                &settings.with_list([settings.with_map([("name", name), ("vendors", vendors)])]),
            )
        }
        _ => return None,
    };
    let known = SELECTORS.map(|(key, ..)| key);
    for pair in settings.items_at("resources").iter().flat_map(Node::pairs) {
        if !["name", "rdmaHcaMax"].contains(&&*pair.key) && !known.contains(&&*pair.key) {
            let problem = Problem::unknown(pair.key_span.clone(), "key", &pair.key, &known);
            installation
                .warnings
                .push(problem.with_detail("the chart ignores it, so it is left out"));
        }
    }
    installation.configs.push(("config".to_owned(), config));
    installation.flags.extend(settings.get("useCdi").map(|on| ("use-cdi".to_owned(), on.clone())));
    Some(installation)
}

fn chart_pool(resource: &Node) -> Node {
    let selectors =
        SELECTORS.iter().filter_map(|(key, ..)| Some((*key, resource.get(key)?.clone())));
    let default = || resource.with(Value::Number(CHART_HCA_MAX.into()));
    let max = resource.get("rdmaHcaMax").cloned().unwrap_or_else(default);
    let name = resource.get("name").map(|name| ("resourceName", name.clone()));
    resource.with_map(
        name.into_iter().chain([("rdmaHcaMax", max), ("selectors", resource.with_map(selectors))]),
    )
}
