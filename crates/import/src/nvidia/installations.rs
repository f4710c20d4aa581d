//! This module recognizes the three ways in which NVIDIA's plugin is run: as a container, by its
//! Helm chart, and by the GPU operator. Each gives the plugin environment variables, which override
//! its config file.

use devplug_manifests::installation::{Installation, file_name, version};
use devplug_manifests::place::Place;
use devplug_manifests::tree::{Node, Value};

use super::keys::{DEFAULT_CONFIG, FALLBACK_STRATEGIES};

/// Each row has a value of the plugin's chart, and the environment variable that it becomes.
const CHART_VARIABLES: [(&str, &str); 13] = [
    ("migStrategy", "MIG_STRATEGY"),
    ("failOnInitError", "FAIL_ON_INIT_ERROR"),
    ("compatWithCPUManager", "PASS_DEVICE_SPECS"),
    ("deviceListStrategy", "DEVICE_LIST_STRATEGY"),
    ("deviceIDStrategy", "DEVICE_ID_STRATEGY"),
    ("nvidiaDriverRoot", "NVIDIA_DRIVER_ROOT"),
    ("nvidiaDevRoot", "NVIDIA_DEV_ROOT"),
    ("gdrcopyEnabled", "GDRCOPY_ENABLED"),
    ("gdsEnabled", "GDS_ENABLED"),
    ("mofedEnabled", "MOFED_ENABLED"),
    ("deviceDiscoveryStrategy", "DEVICE_DISCOVERY_STRATEGY"),
    ("mps.root", "MPS_ROOT"),
    ("cdi.nvidiaHookPath", "NVIDIA_CDI_HOOK_PATH"),
];
/// Only the operator's values have these.
const OPERATOR_VALUES: [&str; 6] = [
    "mig.strategy",
    "migManager",
    "devicePlugin.config.name",
    "devicePlugin.config.data",
    "devicePlugin.config.default",
    "toolkit.enabled",
];
/// The plugin's image has these programs too.
const OTHER_PROGRAMS: [&str; 3] = ["config-manager", "feature-discovery", "mps-control"];

/// The settings that the operator chooses by its version or by what it finds on the node. Each row
/// has an environment variable, and the advice for when the file does not tell its value.
pub(super) const UNDECIDED: [(&str, &str); 2] = [
    (
        "DEVICE_LIST_STRATEGY",
        "the operator uses CDI by default from version 25.10; for that, add \
         `--env DEVICE_LIST_STRATEGY=cdi-annotations,cdi-cri`",
    ),
    (
        "NVIDIA_DRIVER_ROOT",
        "devplugd looks for the driver where the operator has found it; to name a place, add \
         `--env NVIDIA_DRIVER_ROOT=DIR`",
    ),
];

pub(super) fn by_settings(place: &Place) -> Option<Installation> {
    let node = place.node;
    if place.is_container() {
        return container(place);
    }
    let object = place.parent.filter(|_| place.key == "spec").map(|parent| parent.node);
    // Other projects have a ClusterPolicy too.
    let is_policy = object.is_some_and(|object| {
        object.text_at("kind") == Some("ClusterPolicy")
            && object.text_at("apiVersion").is_none_or(|api| api.starts_with("nvidia.com/"))
    });
    if is_policy || node.has_any(&OPERATOR_VALUES) {
        return Some(operator(place));
    }
    let has_configs = node.get("config.map").is_some_and(|map| !map.pairs().is_empty());
    // A config with a key in the wrong place is not the chart's values, nor are another chart's.
    let is_other = ["data", "flags", "plugin"].contains(&place.key)
        || node.text_at("version") == Some("v1")
        || place.is_chart(&["gfd", "feature-discovery"]);
    ((has_configs || node.has_any(&CHART_VARIABLES.map(|(key, _)| key))) && !is_other)
        .then(|| chart(node))
}

pub(super) fn by_name(place: &Place) -> Option<Installation> {
    let node = place.node;
    let is_unnamed = place.may_be_values && place.owner.chart.is_none();
    let operator_values = ["driver", "toolkit", "dcgmExporter", "cdi.enabled", "devicePlugin.env"];
    let chart_values = ["config.name", "gfd", "runtimeClassName", "devicePlugin"];
    // AMD has a GPU operator too.
    let is_operator = place.is_chart(&["gpu-operator"]) && !place.is_chart(&["amd", "-charts"]);
    if is_operator || (is_unnamed && node.has_any(&operator_values)) {
        return Some(operator(place));
    }
    let has_image = node.has_any(&["image"]) && is_image(&place.image()?) && !place.is_container();
    (place.is_chart(&["nvidia-device-plugin", "nvdp"])
        || has_image
        || (is_unnamed && node.has_any(&chart_values)))
    .then(|| chart(node))
}

fn is_image(image: &str) -> bool {
    image.contains("nvidia") && image.contains("device-plugin")
}

fn runs(container: &Node, program: &str) -> bool {
    let words = container.items_at("command").iter().chain(container.get("name"));
    words.filter_map(Node::scalar).any(|word| word.contains(program))
}

/// Reads a container of one of NVIDIA's programs, in which each flag has a variable that it
/// overrides.
fn with_flags_as_variables(place: &Place) -> Installation {
    let mut installation = Installation::of_container(place);
    for (flag, value) in &installation.flags {
        let prefix = if ["driver-root", "dev-root"].contains(&&**flag) { "NVIDIA_" } else { "" };
        let name = format!("{prefix}{}", flag.to_uppercase().replace('-', "_"));
        installation.env.push((name, value.clone()));
    }
    installation
}

/// Returns the container of the plugin's pod that chooses the config by the node's label, and
/// copies it to the plugin.
fn sidecar_container(plugin: &Place) -> Option<Installation> {
    let pod = plugin.outwards().find(|place| place.key == "containers")?.parent?.node;
    let lists = ["containers", "initContainers"].into_iter().filter_map(|key| pod.get(key));
    let mut containers =
        lists.flat_map(|list| list.items().iter().chain(list.pairs().iter().map(|p| &p.value)));
    let has_default = |node: &Node| {
        node.items_at("env").iter().any(|variable| variable.text_at("name") == Some(DEFAULT_CONFIG))
    };
    let node = containers.find(|node| runs(node, "config-manager") || has_default(node))?;
    let mut sidecar = with_flags_as_variables(&Place { node, ..*plugin });
    // This flag adds to its list each time that it is given.
    let strategies = Vec::from_iter(sidecar.values_of("fallback-strategies").cloned());
    if let Some(first) = strategies.first() {
        sidecar.env.push((FALLBACK_STRATEGIES.to_owned(), first.with_text(&joined(&strategies))));
    }
    Some(sidecar)
}

fn joined(items: &[Node]) -> String {
    Vec::from_iter(items.iter().filter_map(Node::scalar)).join(",")
}

/// Returns the sidecar that the chart or the operator adds.
fn sidecar(default: Option<&Node>, strategies: Node) -> Option<Box<Installation>> {
    let mut env = vec![(FALLBACK_STRATEGIES.to_owned(), strategies)];
    env.extend(default.map(|default| (DEFAULT_CONFIG.to_owned(), default.clone())));
    Some(Box::new(Installation { env, ..Installation::default() }))
}

fn container(place: &Place) -> Option<Installation> {
    let node = place.node;
    let runs = |program: &str| runs(node, program);
    let has_image = node.has_any(&["image"]) && is_image(&place.image()?);
    if !(has_image || runs("nvidia-device-plugin")) || OTHER_PROGRAMS.into_iter().any(runs) {
        return None;
    }
    let mut installation = with_flags_as_variables(place);
    // The operator starts the plugin by a script, which finds the driver on the node.
    let is_script =
        |name: &mut Node| name.scalar().is_some_and(|name| name.ends_with("-entrypoint"));
    if let Some(script) = installation.config_maps.extract_if(.., is_script).last() {
        installation.env.insert(0, ("NVIDIA_DRIVER_ROOT".to_owned(), script.with(Value::Null)));
    }
    installation.sidecar = sidecar_container(place).map(Box::new);
    let default =
        installation.sidecar.as_ref().and_then(|sidecar| sidecar.variable(DEFAULT_CONFIG));
    let default = default
        .map(|key| key.scalar().filter(|key| !key.is_empty()).unwrap_or("default").to_owned());
    match installation.variable("CONFIG_FILE") {
        Some(path) => installation.default_key = default.or(file_name(path)),
        None => (installation.config_maps, installation.mounts_configs) = (Vec::new(), false),
    }
    Some(installation)
}

fn configs(map: Option<&Node>) -> Vec<(String, Node)> {
    let pairs = map.map_or(&[][..], Node::pairs).iter().filter(|pair| !pair.value.is_null());
    pairs.map(|pair| (pair.key.to_string(), pair.value.clone())).collect()
}

fn chart(values: &Node) -> Installation {
    let strategies = match values.get("config.fallbackStrategies") {
        Some(list) => list.with_text(&joined(list.items())),
        None => values.with_text("named,single"),
    };
    let mut installation = Installation {
        configs: configs(values.get("config.map")),
        config_maps: values.get("config.name").cloned().into_iter().collect(),
        default_key: Some(values.text_at("config.default").unwrap_or("default").to_owned()),
        sidecar: sidecar(values.get("config.default"), strategies),
        turned_off: values.if_false("devicePlugin.enabled"),
        ..Installation::default()
    };
    for (key, variable) in CHART_VARIABLES {
        match values.get(key) {
            Some(value) if value.scalar().is_some() => {
                installation.env.push((variable.to_owned(), value.clone()));
            }
            Some(value) => installation.warnings.push(value.problem(format!(
                "the chart takes only one value as `{key}`, so this is left out"
            ))),
            None => {}
        }
    }
    check_default(values.get("config.default"), &mut installation);
    check_misplaced_config(values, "config.map", &mut installation);
    installation
}

/// Warns of the keys of the plugin's config among a chart's values, where they have no effect.
fn check_misplaced_config(values: &Node, right_place: &str, installation: &mut Installation) {
    for value in ["sharing", "timeSlicing", "flags"].iter().filter_map(|key| values.get(key)) {
        let problem = value.problem("the chart ignores this, so it is left out");
        installation
            .warnings
            .push(problem.help(format!("it belongs in a config under `{right_place}`")));
    }
}

fn check_default(default: Option<&Node>, installation: &mut Installation) {
    let Installation { configs, warnings, .. } = installation;
    if let Some(default) = default
        && !configs.is_empty()
        && configs.iter().all(|(key, _)| default.scalar() != Some(key))
    {
        warnings.push(default.problem("there is no config of this name"));
    }
}

/// Reads the operator's values, or the `spec` of its ClusterPolicy, which has the same keys.
fn operator(place: &Place) -> Installation {
    let values = place.node;
    let config = values.get("devicePlugin.config");
    let get = |key: &str| config?.get(key);
    let mut installation = Installation {
        configs: configs(get("data")),
        config_maps: get("name").cloned().into_iter().collect(),
        default_key: get("default").and_then(Node::scalar).map(str::to_owned),
        sidecar: sidecar(get("default"), values.with_text("empty")),
        turned_off: values.if_false("devicePlugin.enabled"),
        ..Installation::default()
    };
    check_default(get("default"), &mut installation);
    check_misplaced_config(values, "devicePlugin.config.data", &mut installation);
    if let (Some(name), None) = (get("name"), get("default")) {
        installation.warnings.push(name.problem(
            "there is no `default`, so only nodes with the label `nvidia.com/device-plugin.config` \
             use a config from here",
        ));
    }

    let mut set = |name: &str, value: Node| installation.env.push((name.to_owned(), value));
    // A variable that is null is one of the undecided.
    let text =
        |text: Option<&str>| text.map_or(values.with(Value::Null), |text| values.with_text(text));
    set("PASS_DEVICE_SPECS", text(Some("true")));
    set("DEVICE_ID_STRATEGY", text(Some("uuid")));
    set("MIG_STRATEGY", values.get("mig.strategy").cloned().unwrap_or(text(Some("single"))));
    let own_version =
        place.owner.chart_version.as_deref().filter(|_| place.is_chart(&["gpu-operator"]));
    let own_version = own_version.or(values.text_at("validator.version")).and_then(version);
    let plugin_version = values.text_at("devicePlugin.version").and_then(version);
    let prefers_cdi = own_version
        .filter(|(major, _)| *major > 0)
        .map(|own| own >= (25, 10))
        .or(plugin_version.map(|plugin| plugin >= (0, 18)));
    let strategy = match (values.flag_at("cdi.enabled").or(prefers_cdi), prefers_cdi) {
        (Some(true), Some(false)) => {
            set("CDI_ANNOTATION_PREFIX", text(Some("nvidia.cdi.k8s.io/")));
            Some("envvar,cdi-annotations")
        }
        (Some(true), _) => Some("cdi-annotations,cdi-cri"),
        (Some(false), _) => Some("envvar"),
        (None, _) => None,
    };
    set("DEVICE_LIST_STRATEGY", text(strategy));
    let toolkit = values
        .text_at("toolkit.installDir")
        .filter(|_| values.flag_at("toolkit.enabled") != Some(false));
    if let Some(dir) = toolkit {
        set(
            "NVIDIA_CTK_PATH",
            text(Some(&format!("{}/toolkit/nvidia-ctk", dir.trim_end_matches('/')))),
        );
    }
    values.get("devicePlugin.mps.root").into_iter().for_each(|root| set("MPS_ROOT", root.clone()));
    let install_dir = values.text_at("hostPaths.driverInstallDir");
    let driver_root = match values.flag_at("driver.enabled") {
        Some(true) => install_dir.or(Some("/run/nvidia/driver")),
        Some(false) => install_dir.filter(|dir| *dir != "/run/nvidia/driver").or(Some("/")),
        None => install_dir,
    };
    set("NVIDIA_DRIVER_ROOT", text(driver_root));
    for (key, variable) in [
        ("gds.enabled", "GDS_ENABLED"),
        ("gds.enabled", "MOFED_ENABLED"),
        ("gdrcopy.enabled", "GDRCOPY_ENABLED"),
    ] {
        if values.flag_at(key) == Some(true) {
            set(variable, text(Some("true")));
        }
    }
    values.get("devicePlugin.env").into_iter().for_each(|env| installation.read_env(env, place));
    installation
}
