//! These tests cover the operators' objects that stand for a config of the SR-IOV plugin.

use super::*;

const CONFIG: &str =
    r#"{"resourceList": [{"resourceName": "p", "selectors": {"drivers": ["iavf"]}}]}"#;

fn policy(name: &str, node: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: sriovnetwork.openshift.io/v1\nkind: SriovNetworkNodePolicy\n\
         metadata: {{name: {name}}}\nspec: {{nodeSelector: {{{node}}}, numVfs: 8, mtu: 9000, {spec}}}\n"
    )
}

#[test]
fn the_flags_in_the_file_count_unless_the_command_line_has_them() {
    let container = "image: ghcr.io/k8snetworkplumbingwg/sriov-network-device-plugin\n\
                     args: [--log-level=10, --resource-prefix=a.io, --use-cdi]";
    let plugin = daemon_set("d", container);
    refused("sriov", &plugin, &["ConfigMap \"settings\""]);
    let both = format!("{plugin}---\n{}", config_map("settings", "config.json", CONFIG));
    let entry = |domain: &str| {
        format!("aux_types = []; name = '{domain}/p'; match = {{ driver = 'iavf' }}")
    };
    assert_eq!(converted("sriov", &both, &[]), entry("a.io") + "; cdi = true");
    assert_eq!(
        converted("sriov --resource-prefix=b.io --use-cdi=false", &both, &[]),
        entry("b.io")
    );

    for settings in [
        "resourcePrefix: a.io",
        "args: [--resource-prefix=a.io]",
        "plugin: {extraArgs: [-resource-prefix, a.io]}",
    ] {
        let values = format!("{settings}\nconfig: {CONFIG}");
        assert_eq!(converted("sriov", &values, &[]), entry("a.io"), "{values}");
    }

    let nic_policy = format!(
        "kind: NicClusterPolicy\nspec:\n  rdmaSharedDevicePlugin:\n    \
         config: '{{\"configList\": [{{\"resourcePrefix\": \"rdma\"}}]}}'\n  \
         sriovDevicePlugin:\n    useCdi: true\n    config: |\n      {CONFIG}"
    );
    assert_eq!(converted("sriov", &nic_policy, &[]), entry("intel.com") + "; cdi = true");
    refused(
        "sriov",
        &nic_policy.replace("drivers", "driver"),
        &["theirs [config]:1:", "`drivers`"],
    );
    assert_eq!(
        converted("sriov", "sriovDevicePlugin: {deploy: true}", &["the chart's default"]),
        "aux_types = []; name = 'nvidia.com/hostdev'; match = { vendor = '15b3', rdma = true }; \
         options = { rdma = true }"
    );
}

#[test]
fn node_policies_become_the_pools_that_the_operator_writes() {
    let dpdk = "resourceName: dpdk, deviceType: vfio-pci, linkType: eth, priority: 10, \
                nicSelector: {vendor: '8086', deviceID: 158b, pfNames: ['ens1f0#0-3']}";
    let rdma = |address: &str| {
        format!(
            "resourceName: rdma, isRdma: true, linkType: IB, priority: 99, nicSelector: {{rootDevices: ['{address}']}}"
        )
    };
    let all = [
        policy("a", "sriov: 'true'", dpdk),
        policy("b", "sriov: 'true'", &rdma("0000:5e:00.0")),
        policy("c", "sriov: 'true'", &rdma("0000:5e:00.1")),
        policy("default", "", "resourceName: ''"),
    ];
    assert_eq!(
        converted("sriov", &all.concat(), &["openshift.io", "--resource-prefix"]),
        "aux_types = []; name = 'openshift.io/rdma'; match = [; \
         { link_type = 'infiniband', rdma = true, pf_address = '0000:5e:00.0' },; \
         { link_type = 'infiniband', rdma = true, pf_address = '0000:5e:00.1' },; ]; \
         options = { rdma = true }; name = 'openshift.io/dpdk'; \
         match.vendor = '8086'; match.device = '154c'; match.driver = 'vfio-pci'; \
         match.pf_name = 'ens1f0'; match.vf_index = '0-3'"
    );

    let by_node =
        [policy("a", "type: x", dpdk), policy("b", "type: z", &rdma("0000:5e:00.0"))].concat();
    refused("sriov", &by_node, &["`--key` among b, a"]);
    let chosen = converted("sriov --key=a --resource-prefix=a.io", &by_node, &[]);
    assert!(chosen.contains("a.io/dpdk") && !chosen.contains("rdma"), "{chosen}");
    let both = converted("sriov", &by_node.replace("type: z", "role: z"), &["selects other nodes"]);
    assert!(both.contains("/dpdk") && both.contains("/rdma"), "{both}");

    for (selector, message) in [
        ("{netFilter: 'openstack/NetworkID:1'}", "device-plugin-config"),
        ("{deviceID: abcd}", "device-plugin-config"),
        ("{vendor: '8086', pfName: [a]}", "did you mean `pfNames`"),
        ("{}", "no `nicSelector`"),
    ] {
        let text = policy("a", "", &format!("resourceName: p, nicSelector: {selector}"));
        refused("sriov", &text, &[message, "theirs:5:"]);
    }
}

#[test]
fn a_value_under_the_wrong_selector_gets_the_right_one() {
    let with = |selector: &str| CONFIG.replace(r#""drivers": ["iavf"]"#, selector);
    for (selector, place) in [
        (r#""devices": ["0000:3b:02.0"]"#, "under `pciAddresses` or `rootDevices`"),
        (r#""vendors": ["vfio-pci"]"#, "under `drivers`"),
        (r#""rootDevices": ["ens1f0#0-3"]"#, "under `pfNames`"),
        (r#""devices": ["eth0"]"#, "under `pfNames`"),
        (r#""vendors": ["8086:154c"]"#, "\"8086\" under `vendors` and \"154c\" under `devices`"),
        (r#""pciAddresses": ["154c"]"#, "under `vendors` or `devices`"),
        (r#""linkTypes": ["vhost"]"#, "under `vdpaType`"),
    ] {
        refused("sriov", &with(selector), &[place]);
    }
    let text = with(r#""pfNames": ["0000:3b:00.0#0-3"]"#);
    converted("sriov", &text, &["under `pciAddresses` or `rootDevices`"]);
    assert!(!import("sriov", &text).stderr.contains("in the TOML"));
    converted("sriov", &with(r#""pfNames": ["${PF}"]"#), &["a template's placeholder"]);
}
