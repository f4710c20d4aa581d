//! These tests cover the settings that stand beside the config of NVIDIA's plugin.

use devplug_testkit::eventually_eq;
use devplug_testkit::proto::{ContainerPreferredAllocationRequest, PreferredAllocationRequest};

use super::*;

const CONFIG: &str = "\
version: v1
flags: {migStrategy: none}
sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
";

#[test]
fn the_charts_values_override_the_config_and_env_overrides_both() {
    let values = format!(
        "migStrategy: single\ncompatWithCPUManager: true\ndeviceIDStrategy: index\ngdsEnabled: null\n\
         resources: {{}}\nconfig:\n  name: ''\n  map:\n    only: |\n{}",
        indent(CONFIG, 6)
    );
    let options = "replicas = 4; options = { hand_over = ['variable', 'nodes'], ids = 'index' }";
    assert_eq!(converted("nvidia", &values, &[]), format!("name = 'nvidia.com/gpu'; {options}"));
    assert_eq!(
        converted("nvidia --env=MIG_STRATEGY=none", &values, &[]),
        format!("name = 'nvidia.com/gpu'; match = {{ kind = 'gpu' }}; {options}")
    );
    assert_eq!(
        converted("nvidia", "runtimeClassName: nvidia\nresources: {}\ngfd: {enabled: true}", &[]),
        "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }"
    );
}

#[test]
fn a_key_in_the_wrong_file_has_no_effect_as_with_the_plugin() {
    let whole = "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }";
    let config = "version: v1\nmigStrategy: single";
    for text in [config.to_owned(), config_map("c", "any", config)] {
        assert_eq!(converted("nvidia", &text, &["it belongs in `flags`"]), whole);
    }
    let values =
        format!("kind: HelmChart\nspec:\n  chart: nvdp\n  valuesContent: |\n{}", indent(CONFIG, 4));
    assert_eq!(converted("nvidia", &values, &["a config under `config.map`"]), whole);
    assert_eq!(converted("nvidia", "gfd: {enabled: true}\npodLabels: {version: v1}", &[]), whole);
}

#[test]
fn the_operator_adds_its_own_settings() {
    let nodes =
        "name = 'nvidia.com/gpu'; replicas = 4; options = { hand_over = ['variable', 'nodes'] }";
    let config = format!(
        "migManager: {{config: {{name: mig, data: {{a: \"version: v1\\nmig-configs: {{}}\"}}}}}}\n\
         devicePlugin:\n  config:\n    create: true\n    name: c\n    default: any\n    data:\n      \
         any: |-\n{}",
        indent(CONFIG, 8)
    );
    let undecided = ["--env DEVICE_LIST_STRATEGY=", "--env NVIDIA_DRIVER_ROOT="];
    assert_eq!(converted("nvidia", &config, &undecided), nodes);
    let on_host = format!("driver: {{enabled: false}}\n{config}");
    assert_eq!(converted("nvidia", &format!("cdi: {{enabled: false}}\n{on_host}"), &[]), nodes);
    let release = |version: &str, values: &str| {
        format!(
            "kind: HelmChart\nspec:\n  chart: gpu-operator\n  version: {version}\n  valuesContent: |\n{}",
            indent(values, 4)
        )
    };
    assert_eq!(converted("nvidia", &release("v25.3.4", &on_host), &[]), nodes);
    assert_eq!(
        converted("nvidia", &release("v25.10.0", &on_host), &[]),
        "name = 'nvidia.com/gpu'; replicas = 4; cdi = true; cdi_annotation = true"
    );

    let policy = "apiVersion: nvidia.com/v1\nkind: ClusterPolicy\nspec:\n  driver: {enabled: true}\n  \
                  cdi: {enabled: false}\n  devicePlugin:\n    config: {name: c, default: any}\n    \
                  env: [{name: MIG_STRATEGY, value: single}]\n  mig: {strategy: mixed}\n";
    refused("nvidia", policy, &["ConfigMap \"c\""]);
    assert_eq!(
        converted("nvidia", &format!("{policy}---\n{}", config_map("c", "any", CONFIG)), &[]),
        format!("driver_root = '/run/nvidia/driver'; {nodes}")
    );
    let other_project = "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nspec: {rules: []}";
    refused("nvidia", other_project, &["no config"]);
}

#[test]
fn a_daemon_sets_flags_and_variables_count() {
    let container = "image: nvcr.io/nvidia/k8s-device-plugin:v0.17.0\nargs: [--mig-strategy=single, \
                     --pass-device-specs]\nenv:\n- {name: NVIDIA_VISIBLE_DEVICES, value: all}\n";
    let expected = |replicas: &str| {
        format!(
            "name = 'nvidia.com/gpu'; {replicas}options = {{ hand_over = ['variable', 'nodes'] }}"
        )
    };
    assert_eq!(converted("nvidia", &daemon_set("a", container), &[]), expected(""));
    let plugin =
        daemon_set("a", &format!("{container}- {{name: CONFIG_FILE, value: /c/config.yaml}}"));
    let labeller = daemon_set(
        "b",
        "image: nvcr.io/nvidia/k8s-device-plugin\ncommand: [gpu-feature-discovery]",
    );
    let all = [plugin, labeller, config_map("settings", "config.yaml", CONFIG)].join("---\n");
    assert_eq!(converted("nvidia", &all, &[]), expected("replicas = 4; "));

    let script = "image: nvcr.io/nvidia/k8s-device-plugin\ncommand: [/bin/sh, -c]\n\
                  args: ['nvidia-device-plugin --mig-strategy single --pass-device-specs']";
    assert_eq!(converted("nvidia", &daemon_set("a", script), &[]), expected(""));
    let of_operator =
        all.replacen("[{name: a,", "[{configMap: {name: p-entrypoint}}, {name: a,", 1);
    let warning = ["--env NVIDIA_DRIVER_ROOT="];
    assert_eq!(converted("nvidia", &of_operator, &warning), expected("replicas = 4; "));
}

#[test]
fn a_plugin_that_is_turned_off_counts_only_if_there_is_no_other() {
    let operator = "gpu-operator:\n  devicePlugin: {enabled: false}\n  toolkit: {enabled: true}\n";
    converted("nvidia", operator, &["turned off"]);
    let both = format!("{operator}nvdp:\n  migStrategy: single");
    assert_eq!(converted("nvidia", &both, &[]), "name = 'nvidia.com/gpu'");
    refused("nvidia", "kind: HelmChart\nspec: {chart: gpu-operator-charts}", &["no config"]);
}

#[test]
fn a_gpu_serves_as_many_replicas_as_the_kubelets_list_holds() {
    let rig = rig();
    rig.nvml(2).install();
    let values =
        format!("config:\n  map:\n    default: |-\n{}", indent(&CONFIG.replace('4', "16384"), 6));
    let driver = format!("nvidia --env=NVIDIA_DRIVER_ROOT={}", rig.path("driver").display());
    let config = import(&driver, &values).stdout;
    assert_eq!(rig.config(&config).run(&["check"]).status, 0);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(32_768, || kubelet.seen("nvidia.com/gpu").healthy().len());
    let ids = kubelet.admit("two", "nvidia.com/gpu", 2).unwrap().ids;
    assert_ne!(ids[0][..40], ids[1][..40], "the replicas are spread over both GPUs");
    kubelet.allocate("last", "nvidia.com/gpu", &[&format!("{}::16383", &ids[0][..40])]).unwrap();
    let available = kubelet.seen("nvidia.com/gpu").healthy();
    let many =
        ContainerPreferredAllocationRequest { available, must_include: vec![], size: 16_384 };
    let request = PreferredAllocationRequest { containers: vec![many] };
    let reply = kubelet.call("nvidia.com/gpu", async |p| p.get_preferred_allocation(request).await);
    let chosen = reply.unwrap().containers.remove(0).ids;
    assert_eq!(chosen.iter().filter(|id| id[..40] == ids[0][..40]).count(), 8192);
    kubelet
        .allocate("many", "nvidia.com/gpu", &Vec::from_iter(chosen.iter().map(String::as_str)))
        .unwrap();
    assert!(rig.run(&["status"]).stdout.contains("32768"));

    rig.nvml(4).install();
    let devices = rig.run(&["devices"]).stdout;
    assert_eq!(devices.matches("4 MiB, which is 58408 replicas").count(), 1, "{devices}");
}
