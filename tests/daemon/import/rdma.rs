//! These tests cover `devplugd import rdma`.

use super::*;

const POOL: &str = r#""resourceName": "a", "rdmaHcaMax": 63, "selectors": {"vendors": ["15b3"]}"#;
const CONVERTED: &str =
    "name = 'a'; vendor = '15b3'; name = 'rdma/a'; match = { bundle = 'a' }; replicas = 63";

fn config(pool: &str) -> String {
    format!(r#"{{"periodicUpdateInterval": 300, "configList": [{{{pool}}}]}}"#)
}

#[test]
fn the_config_is_found_in_manifests_and_under_the_network_operator() {
    let own = config(POOL);
    let container = "image: ghcr.io/mellanox/k8s-rdma-shared-dev-plugin\nargs: [--use-cdi]";
    let manifests = format!(
        "{}---\n{}",
        config_map("settings", "config.json", &own),
        daemon_set("a", container)
    );
    let policy = format!(
        "kind: NicClusterPolicy\nspec:\n  sriovDevicePlugin: {{config: '{{\"resourceList\": []}}'}}\n  rdmaSharedDevicePlugin:\n    config: '{own}'"
    );
    let values =
        "rdmaSharedDevicePlugin:\n  deploy: true\n  resources: [{name: a, vendors: [15b3]}]";
    for text in [&own, &config_map("a", "config.json", &own), &policy, values] {
        assert_eq!(converted("rdma", text, &[]), CONVERTED, "{text}");
    }
    assert_eq!(converted("rdma", &manifests, &[]), format!("{CONVERTED}; cdi = true"));
    let typo = values.replace("name: a", "name: a, ifnames: [ib0]");
    assert_eq!(converted("rdma", &typo, &["`ifNames`", "the chart ignores it"]), CONVERTED);
    assert_eq!(
        converted("rdma", "rdmaSharedDevicePlugin: {deploy: true}", &["the chart's default"]),
        CONVERTED.replace("a'", "rdma_shared_device_a'")
    );
}

#[test]
fn each_selector_becomes_a_condition() {
    let pool = r#""resourceName": "b", "resourcePrefix": "a.io", "rdmaHcaMax": 2, "selectors":
        {"vendors": [], "deviceIDs": ["0x101B"], "drivers": ["mlx5_core"], "ifNames": ["ib0", "ib1"], "linkTypes": ["Ether"]}"#;
    assert_eq!(
        converted("rdma", &config(pool), &["here it means \"101b\"", "here it means \"ether\""]),
        "name = 'b'; device = '101b'; driver = 'mlx5_core'; interface = ['ib0', 'ib1']; link_type = 'ether'; \
         name = 'a.io/b'; match = { bundle = 'b' }; replicas = 2"
    );
}

#[test]
fn what_the_plugin_ignores_gives_a_warning_and_what_it_refuses_an_error() {
    let second = |pool: &str| config(&format!("{POOL}}}, {{{pool}"));
    let no_max = second(r#""resourceName": "b", "rdmaHcaMx": 5, "devices": ["ib0"]"#);
    assert_eq!(converted("rdma", &no_max, &["`rdmaHcaMax`", "this pool is left out"]), CONVERTED);
    for (text, message) in [
        (second(POOL), "the name a is here twice"),
        (config(&format!(r#"{POOL}, "devices": ["ib0"]"#)), "and not both"),
        (config(r#""resourceName": "a", "selectors": {"ifNames": []}"#), "neither `selectors` nor"),
        (config(&POOL.replace("63", "-1")), "a whole number"),
        (config(&POOL.replace("15b3", "mellanox")), "a hex ID"),
        (config(&POOL.replace("\"a\"", "\"a b\"")), "theirs:1:"),
        (r#"{"configList": []}"#.to_owned(), "has no pool"),
        (r#"{"resourceList": []}"#.to_owned(), "configList"),
    ] {
        refused("rdma", &text, &[message]);
    }
}
