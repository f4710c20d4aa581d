//! These tests start the daemon with the SR-IOV network device plugin's command line.

use devplug_testkit::{Daemon, Signal};

use super::*;

#[test]
fn the_operators_arguments_serve_its_file_and_follow_it() {
    let rig = rig_with_vfs("").with_real(&["state-dir"]);
    let policy = |name: &str, range: &str| {
        let selectors = json!({ "pfNames": [format!("ens1f0#{range}")], "IsRdma": false, "NeedVhostNet": false });
        let pool = json!({ "resourceName": name, "selectors": selectors, "SelectorObjs": null });
        rig.other_config("node-1", &json!({ "resourceList": [pool] }).to_string())
            .replace("--config", "--config-file")
    };
    let file = policy("a", "0");
    put(&rig.path("cdi/sriov-dp-openshift.io-net-pci-a.yaml"), "left by the other plugin");
    let args = [
        "--log-level=10",
        "--resource-prefix=openshift.io",
        &file,
        "--use-cdi",
        "--log-format=json",
    ];
    let (kubelet, mut daemon) = (rig.kubelet(), Daemon::start(rig.command(&args)));
    kubelet.expect("openshift.io/a", "0000:3b:02.0");
    let grant = kubelet.admit("pod", "openshift.io/a", 1).unwrap().grant;
    assert_eq!(grant.cdi_devices[0].name, "openshift.io/net-pci=0000:3b:02.0");
    assert_eq!(file_names(&rig.path("cdi")).len(), 1);

    rig.other_config(
        "node-1",
        r#"{"resourceList": [{"resourceName": "a", "selectors": {"pfName": ["x"]}}]}"#,
    );
    daemon.expect_count("the config is refused", 1);
    kubelet.expect("openshift.io/a", "0000:3b:02.0");
    daemon.stop(Signal::SIGTERM);
    let daemon = Daemon::start(rig.command(&args));
    daemon.expect_count("starting with the last good one", 1);
    daemon.expect_count("registered with the kubelet", 1);
    kubelet.expect("openshift.io/a", "0000:3b:02.0");
    policy("b", "0-1");
    kubelet.expect("openshift.io/b", "0000:3b:02.1");
    kubelet.end("pod");
    kubelet.expect("openshift.io/b", BOTH);
    assert!(rig.path("kubelet/device-plugins/devplugd/sriovdp/config.history.json").exists());
}

#[test]
fn a_bad_pool_is_reported_and_the_others_serve() {
    let rig = rig_with_vfs("");
    let good = |name: &str, vf: u32| json!({ "resourceName": name, "selectors": { "pfNames": [format!("ens1f0#{vf}")] } });
    let bad = |selectors: Value| json!({ "resourceName": "bad", "selectors": selectors });
    let write = |pools: &[Value]| {
        rig.other_config("pools", &json!({ "resourceList": pools }).to_string())
            .replace("--config", "--config-file")
    };
    let file = write(&[bad(json!({ "devices": ["0000:3b:02.1"] })), good("a", 0)]);
    let args = ["sriovdp", &file, "--log-format=json"];
    let (kubelet, daemon) = (rig.kubelet(), Daemon::start(rig.command(&args)));
    kubelet.expect("intel.com/a", "0000:3b:02.0");
    assert_eq!(kubelet.resources(), ["intel.com/a"]);
    let status = || rig.run(&["status", "--instance=sriovdp"]).stdout;
    let reported = |text: String| text.contains("is left out") && text.contains("`pciAddresses`");
    assert!(reported(daemon.log()) && reported(status()), "{}", status());
    assert!(status().contains("the pool \"bad\" is left out"));

    // Only the bad pool changes here, and its new error is reported all the same.
    write(&[bad(json!({ "drivers": ["{a,b}"] })), good("a", 0), json!(1)]);
    eventually_eq(true, || status().contains("not braces") && status().contains("pool number 3"));
    let many = (0..300).map(|n| json!({ "drivers": ["iavf"], "needVhostNet": n % 2 == 0 }));
    write(&[bad(many.collect()), good("a", 0)]);
    eventually_eq(true, || status().contains("256 entries at most; the pool \"bad\" is left out"));
    write(&[good("bad", 1), good("a", 0)]);
    kubelet.expect("intel.com/bad", "0000:3b:02.1");
    assert!(!status().contains("left out"));
}
