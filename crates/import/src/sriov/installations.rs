//! This module recognizes the SR-IOV plugin where it runs as a container, or under NVIDIA's network
//! operator.

use devplug_config::Problem;
use devplug_manifests::installation::{Installation, file_name};
use devplug_manifests::place::Place;
use devplug_manifests::tree::{Node, Value};

const NAMES: [&str; 2] = ["sriov-network-device-plugin", "sriov-device-plugin"];
/// The chart of NVIDIA's network operator copies these keys of a resource to its selector.
const CHART_SELECTORS: [&str; 7] =
    ["vendors", "devices", "drivers", "pfNames", "pciAddresses", "rootDevices", "linkTypes"];

pub(super) fn by_settings(place: &Place) -> Option<Installation> {
    if place.key == "sriovDevicePlugin" {
        return network_operator(place.node);
    }
    // The RDMA plugin's pools have this key too, and so has the chart of sriov-network-operator.
    let has_prefix = place.node.has_any(&["resourcePrefix"])
        && !["configList", "resources", "operator"].contains(&place.key);
    if !has_prefix && !place.is_container() && !place.node.has_any(&["args", "extraArgs"]) {
        return None;
    }
    let installation = container(place);
    let is_plugin = match place.node.has_any(&["image"]) && place.is_container() {
        true => has_image(place),
        false => ["resource-prefix", "use-cdi"].iter().any(|f| installation.flag(f).is_some()),
    };
    is_plugin.then_some(installation)
}

/// Recognizes the values of a chart for the plugin alone, which has the container's keys.
pub(super) fn by_name(place: &Place) -> Option<Installation> {
    let is_values = place.may_be_values && (place.is_chart(&NAMES) || has_image(place));
    is_values.then(|| container(place))
}

fn has_image(place: &Place) -> bool {
    place.node.has_any(&["image"])
        && place.image().is_some_and(|image| NAMES.iter().any(|name| image.contains(name)))
}

fn container(place: &Place) -> Installation {
    let mut installation = Installation::of_container(place);
    let prefix = place.node.get("resourcePrefix").cloned();
    installation.flags.extend(prefix.map(|prefix| ("resource-prefix".to_owned(), prefix)));
    let key = installation.flag("config-file").and_then(file_name);
    Installation { default_key: key.or(Some("config.json".to_owned())), ..installation }
}

/// Reads `sriovDevicePlugin` of a NicClusterPolicy, or of the operator's values.
fn network_operator(settings: &Node) -> Option<Installation> {
    let turned_off = settings.if_false("deploy");
    let mut installation = Installation { turned_off, ..Installation::default() };
    let config = match (settings.get("config"), settings.get("resources")) {
        (Some(config), _) => config.clone(),
        (None, Some(resources)) if !resources.is_map() => {
            let pools = resources.items().iter().map(|item| chart_pool(item, &mut installation));
            resources.with_map([("resourceList", resources.with_list(pools))])
        }
        _ if settings.flag_at("deploy") == Some(true) => {
            let message = "there are no `resources` here, so the chart's default counts";
            installation.warnings.push(settings.problem(message));
            let vendors = settings.with_list([settings.with_text("15b3")]);
            let default =
                settings.with_map([("name", settings.with_text("hostdev")), ("vendors", vendors)]);
            let pool = chart_pool(&default, &mut installation);
            settings.with_map([("resourceList", settings.with_list([pool]))])
        }
        _ => return None,
    };
    installation.configs.push(("config".to_owned(), config));
    installation.flags.extend(settings.get("useCdi").map(|on| ("use-cdi".to_owned(), on.clone())));
    Some(installation)
}

fn chart_pool(resource: &Node, installation: &mut Installation) -> Node {
    for pair in resource.pairs() {
        if &*pair.key != "name" && !CHART_SELECTORS.contains(&&*pair.key) {
            let problem =
                Problem::unknown(pair.key_span.clone(), "key", &pair.key, &CHART_SELECTORS);
            installation
                .warnings
                .push(problem.with_detail("the chart ignores it, so it is left out"));
        }
    }
    let selector =
        CHART_SELECTORS.iter().filter_map(|key| Some((*key, resource.get(key)?.clone())));
    let selector = selector.chain([("isRdma", resource.with(Value::Boolean(true)))]);
    let name = resource.get("name").map(|name| ("resourceName", name.clone()));
    let rest = [
        ("resourcePrefix", resource.with_text("nvidia.com")),
        ("selectors", resource.with_map(selector)),
    ];
    resource.with_map(name.into_iter().chain(rest))
}
