//! These tests cover `devplugd import nvidia`.

use devplug_testkit::Outcome;

use super::*;

const FULL: &str = "\
version: v1
flags:
  migStrategy: mixed
  failOnInitError: true
  nvidiaDriverRoot: /run/nvidia/driver
  nvidiaDevRoot: /
  gdsEnabled: yes
  mofedEnabled: false
  gfd: {sleepInterval: 60s}
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: [volume-mounts, cdi-annotations]
    deviceIDStrategy: index
    cdiAnnotationPrefix: nvidia.cdi.k8s.io/
    containerDriverRoot: /driver-root
    sharedDevicesAllocationPolicy: packed
sharing:
  timeSlicing:
    renameByDefault: true
    failRequestsGreaterThanOne: true
    resources:
    - name: nvidia.com/gpu
      replicas: &many 4
    - {name: mig-1g.5gb.me, replicas: *many, devices: all}
";

fn import(rig: &Rig, text: &str, args: &[&str]) -> Outcome {
    put(&rig.path("theirs"), text);
    rig.run(&[&["import", "nvidia", rig.path("theirs").to_str().unwrap()], args].concat())
}

/// Returns the printed TOML on one line, without the lines that every entry has.
fn brief(outcome: &Outcome) -> String {
    assert_eq!(outcome.status, 0, "{outcome:?}");
    let lines =
        outcome.stdout.lines().filter(|line| !line.starts_with(['[', 'b']) && !line.is_empty());
    Vec::from_iter(lines).join("; ").replace('"', "'")
}

#[test]
fn every_setting_has_its_key() {
    let outcome = import(&rig(), FULL, &[]);
    let common = "cdi_annotation = 'nvidia.cdi.k8s.io/'; options = { hand_over = ['mounts', 'nodes'], ids = 'index', gds = true }";
    let shared = format!("replicas = 4; max_request = 1; placement = 'pack'; {common}");
    let expected = [
        "driver_root = '/driver-root'; host_driver_root = '/run/nvidia/driver'; host_dev_root = '/'".to_owned(),
        format!("name = 'nvidia.com/gpu.shared'; match = {{ kind = 'gpu' }}; {shared}"),
        format!("name = 'nvidia.com/mig-1g.5gb.me.shared'; match = {{ profile = '1g.5gb+me' }}; {shared}"),
        format!("name = 'nvidia.com/mig-{{profile}}'; match = {{ kind = 'mig' }}; {common}"),
    ];
    assert_eq!((brief(&outcome), outcome.stderr.as_str()), (expected.join("; "), ""));
}

#[test]
fn json_a_configmap_and_a_file_from_windows_give_the_same() {
    let rig = rig();
    let yaml = "version: v1\nsharing:\n  timeSlicing:\n    resources:\n    - name: gpu\n      replicas: 2\n";
    let json = r#"/* a comment */ {"version": "v1", "Sharing": {"mps": null, "timeSlicing": {"resources": [{"name": "gpu", "replicas": 2.0,}]}}}"#;
    let map = format!(
        "kind: ConfigMap\ndata:\n  other: 'version: v1'\n  shared: |\n    {}",
        yaml.replace('\n', "\n    ")
    );
    let windows = format!("\u{feff}---\r\n# é\r\n{}---\r\n", yaml.replace('\n', "\r\n"));
    for (text, args) in
        [(yaml, &[][..]), (json, &[]), (&map, &["--key", "shared"]), (&windows, &[])]
    {
        let outcome = import(&rig, text, args);
        let expected = "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }; replicas = 2";
        assert_eq!((brief(&outcome).as_str(), outcome.stderr.as_str()), (expected, ""), "{text}");
    }
}

#[test]
fn the_plugins_variables_override_its_file() {
    let (rig, file) = (rig(), "flags: {migStrategy: single, gdsEnabled: true}");
    for (variables, expected) in [
        ("GDS_ENABLED=0 MIG_STRATEGY= FAIL_ON_INIT_ERROR=true", "name = 'nvidia.com/gpu'"),
        (
            "GDS_ENABLED=false DEVICE_LIST_STRATEGY=cdi-cri PASS_DEVICE_SPECS=true",
            "name = 'nvidia.com/gpu'; cdi = true",
        ),
        (
            "DEVICE_LIST_STRATEGY=envvar,cdi-annotations",
            "name = 'nvidia.com/gpu'; cdi_annotation = true; options = { hand_over = 'variable', gds = true }",
        ),
        (
            "GDS_ENABLED=f DP_DISABLE_HEALTHCHECKS=94,63 DP_ENABLE_HEALTHCHECKS=109,63",
            "ignore_xids = [13, 31, 43, 45, 68, 94]; name = 'nvidia.com/gpu'",
        ),
        ("GDS_ENABLED=f DP_DISABLE_HEALTHCHECKS=xids", "name = 'nvidia.com/gpu'; ignore = ['xid']"),
    ] {
        let args = Vec::from_iter(variables.split(' ').flat_map(|variable| ["--env", variable]));
        let outcome = import(&rig, file, &args);
        assert_eq!((brief(&outcome).as_str(), outcome.stderr.as_str()), (expected, ""));
    }
    let outcome = rig.run(&["import", "nvidia", "/dev/null", "--env=MIG_STRATEGY=single"]);
    assert_eq!(brief(&outcome), "name = 'nvidia.com/gpu'");
}

#[test]
fn mps_imex_tegra_and_the_hooks_are_carried_over_into_a_config_that_loads() {
    let mps = "sharing: {mps: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 10}]}}";
    let (whole, shared) = (
        "name = 'nvidia.com/gpu'; match = { kind = 'gpu' }",
        "name = 'nvidia.com/gpu.shared'; match = { kind = 'gpu' }; replicas = 10",
    );
    let values = format!("mps: {{root: /var/mps}}\nconfig:\n  map:\n    default: |\n      {mps}");
    let policy = format!(
        "mig: {{strategy: none}}\ncdi: {{enabled: false}}\ndriver: {{enabled: false}}\ntoolkit: {{installDir: /opt/nv/}}\ndevicePlugin:\n  mps: {{root: /var/mps}}\n  config:\n    name: c\n    default: a\n    data:\n      a: '{mps}'"
    );
    let rig = rig();
    for (text, variables, expected) in [
        (
            mps,
            "MPS_ROOT=/run/nvidia/mps",
            format!("{shared}; max_request = 1; options = {{ mps = true }}"),
        ),
        (
            &mps.replace("{rename", "{failRequestsGreaterThanOne: false, rename"),
            "",
            format!("{shared}; options = {{ mps = true }}"),
        ),
        (
            &values,
            "",
            format!("mps_root = '/var/mps'; {shared}; max_request = 1; options = {{ mps = true }}"),
        ),
        (
            &policy,
            "",
            format!(
                "mps_root = '/var/mps'; cdi_hook = '/opt/nv/toolkit/nvidia-ctk'; {shared}; max_request = 1; options = {{ hand_over = ['variable', 'nodes'], mps = true }}"
            ),
        ),
        (
            "imex: {channelIDs: [0], required: true}",
            "",
            format!("{whole}; options = {{ imex_channels = [0], imex_required = true }}"),
        ),
        (
            "imex: {required: true}",
            "IMEX_CHANNEL_IDS=0 IMEX_REQUIRED=false",
            format!("{whole}; options = {{ imex_channels = [0] }}"),
        ),
        (
            "flags: {deviceDiscoveryStrategy: tegra, mpsRoot: /m}",
            "NVIDIA_CTK_PATH=/usr/bin/nvidia-ctk",
            format!("platform = 'tegra'; {whole}"),
        ),
        (
            "flags: {plugin: {nvidiaCTKPath: /opt/nvidia-ctk}}",
            "CDI_DISABLE_HOOKS=chmod,enable-cuda-compat DP_ENABLE_HEALTHCHECKS=63",
            format!(
                "cdi_hook = '/opt/nvidia-ctk'; disable_cdi_hooks = 'enable-cuda-compat'; ignore_xids = [13, 31, 43, 45, 68, 109]; {whole}"
            ),
        ),
    ] {
        let args =
            Vec::from_iter(variables.split_whitespace().flat_map(|variable| ["--env", variable]));
        let outcome = import(&rig, text, &args);
        assert_eq!((brief(&outcome), outcome.stderr.as_str()), (expected, ""), "{text}");
        assert_eq!(rig.config(&outcome.stdout).run(&["check"]).status, 0, "{text}");
    }
}

#[test]
fn each_strategy_offers_what_the_plugin_does() {
    let (rig, _nvml) = shaped(Gpus::MixedMig, "");
    let driver = format!("--env=NVIDIA_DRIVER_ROOT={}", rig.path("driver").display());
    let sharing = "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: nvidia.com/mig-1g.5gb, replicas: 2}]}}";
    for (strategy, expected) in [
        ("none", vec![format!("{GPUS}=1")]),
        ("single", vec![format!("{GPUS}=5")]),
        ("mixed", vec![format!("{GPUS}=1"), format!("{SMALL}.shared=3"), format!("{LARGE}=1")]),
    ] {
        rig.config(
            &import(&rig, &format!("flags: {{migStrategy: {strategy}}}\n{sharing}"), &[&driver])
                .stdout,
        );
        assert_eq!(counts(&rig.devices()), expected);
    }
}

/// Returns the flag for a node whose config label has `value`, or that has no such label.
fn node_labels(value: Option<&str>) -> String {
    let label = value.map(|value| format!("nvidia.com/device-plugin.config={value}"));
    format!("--node-labels={}", label.unwrap_or_default())
}

/// Returns each resource of such a node, with the number of its replicas.
fn allocatable(rig: &Rig, value: Option<&str>) -> String {
    let report = rig.json(&["devices", &node_labels(value)]);
    let resources = report["resources"].as_array().unwrap().iter().map(|resource| {
        let devices = resource["devices"].as_array().unwrap().iter();
        let replicas: u64 = devices.map(|device| device["replicas"].as_u64().unwrap()).sum();
        format!("{}={replicas}", resource["name"].as_str().unwrap().replace("nvidia.com/", ""))
    });
    Vec::from_iter(resources).join(" ")
}

#[test]
fn each_node_gets_the_resources_of_the_config_that_its_label_names() {
    let (rig, _nvml) = shaped(Gpus::MixedMig, "");
    let driver = format!("--env=NVIDIA_DRIVER_ROOT={}", rig.path("driver").display());
    let map = "
      default: 'sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}'
      twin: 'sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}'
      single: 'flags: {migStrategy: single}'
      mixed: 'flags: {migStrategy: mixed}'
      renamed: 'sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 3}]}}'";
    let operator = |more: &str| {
        format!("mig: {{strategy: none}}\ndevicePlugin:\n  config:\n    {more}\n    data:{map}")
    };
    // The columns are the nodes with `single`, with `mixed`, and without the label.
    for (values, single, mixed, unlabelled) in [
        (format!("config:\n  map:{map}"), "gpu=5", "gpu=1 mig-1g.5gb=3 mig-3g.20gb=1", "gpu=2"),
        (
            format!("config:\n  default: single\n  map:{map}"),
            "gpu=5",
            "gpu=1 mig-1g.5gb=3 mig-3g.20gb=1",
            "gpu=5",
        ),
        (
            format!("migStrategy: none\nconfig:\n  fallbackStrategies: [single]\n  map:{map}"),
            "gpu=1",
            "gpu=1",
            "",
        ),
        (operator("name: c"), "gpu=1", "gpu=1", "gpu=1"),
        (operator("default: renamed"), "gpu=1", "gpu=1", "gpu.shared=3"),
    ] {
        rig.config(&import(&rig, &values, &[&driver]).stdout);
        for (value, expected) in [
            (Some("default"), "gpu=2"),
            (Some("twin"), "gpu=2"),
            (Some("renamed"), "gpu.shared=3"),
            (Some("single"), single),
            (Some("mixed"), mixed),
            (None, unlabelled),
            (Some(""), unlabelled),
            (Some("unknown"), ""),
        ] {
            assert_eq!(allocatable(&rig, value), expected, "{value:?}\n{values}");
        }
    }
}

#[test]
fn each_node_is_labelled_with_the_mig_strategy_of_its_config() {
    let (rig, _nvml) = shaped(Gpus::MixedMig, "");
    let driver = format!("--env=NVIDIA_DRIVER_ROOT={}", rig.path("driver").display());
    let strategies = [("none", None), ("single", Some("single")), ("mixed", Some("mixed"))];
    let map = strategies.map(|(key, _)| format!("{key}: 'flags: {{migStrategy: {key}}}'"));
    let values = format!("config: {{default: none, map: {{{}}}}}", map.join(", "));
    rig.config(&import(&rig, &values, &[&driver]).stdout);
    for (key, expected) in strategies {
        let labels = rig.run(&["labels", &node_labels(Some(key))]).stdout;
        let strategy = labels.lines().find_map(|l| l.strip_prefix("nvidia.com/mig.strategy="));
        assert!(labels.contains("nvidia.com/gpu.present=true"), "{labels}");
        assert_eq!(strategy, expected, "{labels}");
    }
}

#[test]
fn what_is_not_carried_over_or_is_wrong_is_named_with_its_place() {
    let rig = rig();
    let share = |item: &str| format!("sharing:\n  timeSlicing:\n    resources:\n    - {item}");
    let mps = |item: &str| share(item).replace("timeSlicing", "mps");
    for (text, status, words) in [
        (
            share("{name: gpu, replicas: 2}\n  mps: {renameByDefault: true}"),
            0,
            ["ignores `timeSlicing` beside `mps`", "theirs:3"],
        ),
        (mps("{name: mig-1g.5gb, replicas: 2}"), 0, ["MPS cannot share MIG", "theirs:4"]),
        (mps("{name: gpu, replicas: 49}"), 2, ["48 clients of a GPU at most", "theirs:4"]),
        ("imex:\n  channelIDs: [zero]".to_owned(), 2, ["expected a whole number", "theirs:2:16"]),
        (
            "resources:\n  gpus: [{pattern: A100, name: a100}]".to_owned(),
            0,
            ["discards `resources`", "theirs:2"],
        ),
        (
            "flags:\n  passDeviceSpecs: true".to_owned(),
            0,
            ["it belongs in `flags.plugin`", "theirs:2:3"],
        ),
        (
            "# é\nsharing:\n  timeSliceing: {}".to_owned(),
            0,
            ["did you mean `timeSlicing`", "theirs:3:3"],
        ),
        (share("{name: gpu, replicas: 2, devices: [0]}"), 0, ["discards `devices`", "theirs:4"]),
        (share("{name: mig-1g.5gb, replicas: 2}"), 0, ["--env MIG_STRATEGY=mixed", "theirs:4"]),
        (share("{name: gpu, replicas: 2.5}"), 2, ["expected a whole number", "theirs:4:29"]),
        (share("{name: gpu, replicas: 58409}"), 2, ["from 1 to 58408", "theirs:4:29"]),
        (share("name: gpu"), 2, ["`replicas` is missing", "theirs:4"]),
        ("flags:\n  migStrategy: mixd".to_owned(), 2, ["did you mean `mixed`", "theirs:2:16"]),
        ("# nothing\n".to_owned(), 2, ["the file is empty", "theirs"]),
        ("version: v1\n---\nflags: {}".to_owned(), 2, ["a second config", "theirs:3"]),
        ("version: v2".to_owned(), 2, ["only `version: v1`", "theirs:1:10"]),
        ("{\"resourceList\": []}".to_owned(), 2, ["this is not the plugin's config", "theirs:1:2"]),
        ("flags:\n\tmigStrategy: mixed".to_owned(), 2, ["this is not YAML", "theirs:2"]),
    ] {
        let outcome = import(&rig, &text, &[]);
        assert_eq!(
            (outcome.status, outcome.stdout.is_empty()),
            (status, status != 0),
            "{outcome:?}"
        );
        assert!(
            words.iter().all(|word| outcome.stderr.contains(word)),
            "{words:?}\n{}",
            outcome.stderr
        );
    }
}
