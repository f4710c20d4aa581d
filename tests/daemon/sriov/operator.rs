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
