//! These tests set options through the opaque config of a claim or a DeviceClass.

use devplug_testkit::{FakeNvml, Gpus, Usb};

use super::*;

const TTY: &str = "usb-0403-6001-A-if0-ttyUSB";
const ALLOWED: &str = "claim_options = { permissions = [\"r\", \"rw\"], container_path = [\"/dev/modem\", \"/dev/gps\"] }";

fn serial_config(rest: &str) -> String {
    let ttys = entry("a.com/tty", "udev", &format!("{VIA}\nmatch.subsystem = \"tty\"\n{rest}"));
    format!("{DRA}[backend.udev]\n{QUICK}\n{ttys}")
}

/// Returns a cluster with one serial adapter, and that adapter's directory in sysfs.
fn serial_cluster(rest: &str) -> (Cluster, std::path::PathBuf) {
    let rig = rig();
    let stick = rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 });
    rig.config(&serial_config(&format!("{ALLOWED}\n{rest}")));
    let cluster = Cluster::start(rig);
    cluster.expect(TTY);
    (cluster, stick)
}

fn opaque(source: &str, parameters: Value) -> Value {
    json!({ "source": source, "opaque": { "driver": DRIVER, "parameters": parameters } })
}

fn from_claim(options: Value) -> Value {
    opaque("FromClaim", json!({ "options": options }))
}

impl Cluster {
    fn configure(&self, id: &str, configs: &[Value]) -> Prepared {
        let results = [self.result("main/first", id)];
        self.api.put_claim("claim", json!({ "results": results, "config": configs }));
        self.registry.prepare("claim")
    }

    /// Returns each of the container's device files as `HOST:CONTAINER:PERMISSIONS`.
    fn device_files(&self) -> Vec<String> {
        let edits = self.edits(&[("claim", None)]);
        let files = edits.iter().filter_map(|one| one["deviceNodes"].as_array()).flatten();
        let line = |file: &Value| {
            ["hostPath", "path", "permissions"].map(|key| file[key].as_str().unwrap()).join(":")
        };
        files.map(line).collect()
    }
}

#[test]
fn the_claim_wins_over_the_class_and_a_config_counts_only_for_its_requests_and_its_driver() {
    let (cluster, _) = serial_cluster("");
    let class =
        json!({ "kind": "Any", "options": { "permissions": "r", "container_path": "/dev/gps" } });
    let mut configs = [
        from_claim(json!({ "container_path": "/dev/modem" })),
        opaque("FromClass", class),
        from_claim(json!({ "permissions": "rwm" })),
        from_claim(json!({ "anything": 1 })),
    ];
    configs[0]["requests"] = json!(["main"]);
    configs[1]["requests"] = json!(["main/first"]);
    configs[2]["requests"] = json!(["main/second", "other"]);
    configs[3]["opaque"]["driver"] = json!("other.example.com");
    cluster.configure(TTY, &configs).unwrap();
    assert_eq!(cluster.device_files(), ["/dev/ttyUSB0:/dev/modem:r"]);

    cluster.registry.unprepare("claim").unwrap();
    cluster.configure(TTY, &[opaque("FromClaim", json!({}))]).unwrap();
    assert_eq!(cluster.device_files(), ["/dev/ttyUSB0:/dev/ttyUSB0:rw"]);
}

#[test]
fn the_options_outlast_a_restart_and_a_replug_and_end_when_the_config_no_longer_allows_them() {
    let (mut cluster, stick) = serial_cluster("");
    cluster.configure(TTY, &[from_claim(json!({ "container_path": "/dev/modem" }))]).unwrap();
    cluster.daemon.kill();
    cluster.rig.tree.unplug(&stick);
    cluster.rig.tree.plug(Usb { bus: 1, port: 2, serial: Some("A"), tty: 3 });
    cluster.api.delete_claim("claim");
    cluster.revive();
    assert_eq!(cluster.device_files(), ["/dev/ttyUSB3:/dev/modem:rw"]);
    cluster.rig.config(&serial_config(""));
    eventually_eq(0, || cluster.claim_specs().len());
    expect_refusal(cluster.registry.prepare("claim"), "allows none");
}

#[test]
fn anything_else_is_refused_with_the_reason_and_holds_nothing() {
    let (cluster, _) = serial_cluster("");
    for (config, words) in [
        (from_claim(json!({ "container_path": "/etc/shadow" })), "may not be \"/etc/shadow\""),
        (
            from_claim(json!({ "container_path": "/dev/modem/../mem" })),
            "allows only /dev/modem, /dev/gps",
        ),
        (from_claim(json!({ "permissions": "rwm" })), "allows only r, rw"),
        (from_claim(json!({ "permissions": ["r", "rw"] })), "takes one value"),
        (from_claim(json!({ "permissions": null })), "neither a value nor a list"),
        (from_claim(json!({ "mounts": ["/"] })), "the option \"mounts\" may not be set"),
        (
            from_claim(json!({ "nodes": [{ "host_path": "/dev/mem" }] })),
            "neither a value nor a list",
        ),
        (from_claim(json!({ "a\n": 1 })), r#"the option "a\n" may not be set"#),
        (from_claim(json!([])), "`options` that are no object"),
        (
            opaque("FromClass", json!({ "permissions": "r" })),
            "DeviceClass's config for devices.example.com has the unknown key",
        ),
        (
            opaque("FromClaim", json!("r")),
            "is no object; write `parameters: {options: {NAME: VALUE}}`",
        ),
    ] {
        expect_refusal(cluster.configure(TTY, &[config]), words);
    }
    cluster.prepare("next", &[TTY]).unwrap();
}

#[test]
fn a_gpu_gets_the_cdi_devices_of_its_claims_options_and_the_other_gpu_does_not() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::TwoRoots);
    put(&rig.path("dev/gdrdrv"), "");
    let allowed = "claim_options = { gdrcopy = true, hand_over = [\"variable\"], ids = \"index\" }";
    let gpus = entry("nvidia.com/gpu", "nvidia", &format!("{VIA}\n{allowed}"));
    rig.config(&format!("{DRA}[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{gpus}"));
    let (cluster, ids) = (Cluster::start(rig), [0, 1].map(FakeNvml::uuid));
    cluster.expect(&ids.join(" "));
    cluster.configure(&ids[1], &[from_claim(json!({ "gdrcopy": true }))]).unwrap();
    cluster.allocate("plain", &[&ids[0]]);
    for (claim, is_set) in [("claim", true), ("plain", false)] {
        let (env, files) = cluster.container(claim, None);
        assert_eq!(env.contains_key("NVIDIA_GDRCOPY"), is_set, "{env:?}");
        assert_eq!(files.contains(&"/dev/gdrdrv".to_owned()), is_set, "{files:?}");
        assert!(files.contains(&format!("/dev/nvidia{}", u8::from(is_set))), "{files:?}");
    }
}

#[test]
fn a_reset_gets_the_claims_options() {
    let rig = rig();
    rig.faulty("libacme.so", &[]);
    let backend = "[backend.acme]\nlibrary = \"$RIG/libacme.so\"\nscript = \"$RIG/script\"";
    let rest = format!("{VIA}\noptions.tag = \"quick\"\nclaim_options.tag = \"deep\"");
    rig.config(&format!("{DRA}{backend}\n{}", entry("acme.com/card", "acme", &rest)));
    let cluster = Cluster::start(rig);
    cluster.expect("a b");
    cluster.configure("a", &[from_claim(json!({ "tag": "deep" }))]).unwrap();
    cluster.prepare("plain", &["b"]).unwrap();
    let resets = std::fs::read_to_string(cluster.rig.path("script/prepared")).unwrap();
    assert_eq!(resets, "deep:a;quick:b;");
}

/// Returns a cluster with two serial adapters, and a claim with a request for each, of two classes.
fn two_ports(rest: &str, configs: &[Value]) -> Cluster {
    let (cluster, other) = (serial_cluster(rest).0, TTY.replace("-A-", "-B-"));
    cluster.rig.tree.plug(Usb { bus: 1, port: 2, serial: Some("B"), tty: 1 });
    cluster.expect(&format!("{TTY} {other}"));
    let results = [cluster.result("a", TTY), cluster.result("b/first", &other)];
    cluster.api.put_claim("claim", json!({ "results": results, "config": configs }));
    let requests = json!([
        { "name": "a", "exactly": { "deviceClassName": "reading" } },
        { "name": "b", "firstAvailable": [{ "name": "first", "deviceClassName": "writing" }] },
    ]);
    cluster.api.edit_claim("claim", |claim| claim["spec"]["devices"]["requests"] = requests);
    cluster
}

#[test]
fn a_config_from_a_class_applies_to_its_own_devices_although_it_names_no_requests() {
    let configs = ["r", "rw"]
        .map(|access| opaque("FromClass", json!({ "options": { "permissions": access } })));
    let cluster = two_ports("", &configs);
    expect_refusal(cluster.registry.prepare("claim"), "config has changed since the allocation");
    for (name, config) in ["reading", "writing"].iter().zip(configs) {
        cluster.api.put_class(name, json!({ "config": [{ "opaque": config["opaque"] }] }));
    }
    assert_eq!(
        cluster.device_files(),
        ["/dev/ttyUSB0:/dev/ttyUSB0:r", "/dev/ttyUSB1:/dev/ttyUSB1:rw"]
    );
}

#[test]
fn two_devices_may_have_one_path_in_different_containers_or_choose_other_paths() {
    let same_path = "options.container_path = \"/dev/modem\"";
    let cluster = two_ports(same_path, &[]);
    expect_refusal(cluster.registry.prepare("claim"), "would both be /dev/modem");
    cluster.registry.unprepare("claim").unwrap();
    let containers = ["a", "b"].map(
        |request| json!({ "resources": { "claims": [{ "name": "it", "request": request }] } }),
    );
    let claims = [json!({ "name": "it", "resourceClaimName": "claim" })];
    cluster
        .api
        .put_pod("pod", json!({ "spec": { "containers": containers, "resourceClaims": claims } }));
    cluster.api.reserve_claim("claim", "pod");
    assert_eq!(cluster.container("claim", Some("b")).1, ["/dev/modem"]);

    let mut gps = from_claim(json!({ "container_path": "/dev/gps" }));
    gps["requests"] = json!(["b"]);
    assert_eq!(two_ports(same_path, &[gps]).container("claim", None).1, ["/dev/gps", "/dev/modem"]);
}
