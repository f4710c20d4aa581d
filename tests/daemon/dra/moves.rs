//! These tests cover devices that change their front end or their driver, and handovers.

use std::fs;

use super::*;

#[test]
fn a_device_that_a_pod_holds_reaches_dra_only_when_the_pod_ends() {
    let mut cluster = Cluster::start(rig_with_vfs(""));
    cluster.kubelet.expect(VFS, BOTH);
    cluster.kubelet.allocate("pod", VFS, &[FIRST]).unwrap();
    cluster.rig.config(&config(""));
    cluster.expect(SECOND);
    assert!(cluster.kubelet.allocate("late", VFS, &[SECOND]).is_err());
    cluster.crash();
    cluster.daemon.await_scans("sriov");
    cluster.expect(SECOND);
    cluster.kubelet.end("pod");
    cluster.expect(BOTH);
    assert_eq!(cluster.kubelet.seen(VFS).healthy(), [""; 0]);
}

#[test]
fn a_device_that_the_replaced_plugin_granted_reaches_dra_only_when_the_pod_ends() {
    let mut cluster = Cluster::start(rig_with_vfs(""));
    cluster.kubelet.expect(VFS, BOTH);
    cluster.kubelet.allocate("pod", VFS, &[FIRST]).unwrap();
    cluster.daemon.kill();
    fs::remove_dir_all(cluster.rig.path("state")).unwrap();
    cluster.rig.config(&config(""));
    cluster.revive();
    cluster.expect(SECOND);
    let mut result = cluster.result("main", SECOND);
    result["device"] = json!("0000-3b-02-0-10801b5da0");
    cluster.api.put_claim("early", json!({ "results": [result] }));
    expect_refusal(cluster.registry.prepare("early"), "does not offer");
    cluster.kubelet.end("pod");
    cluster.expect(BOTH);
    cluster.registry.prepare("early").unwrap();
}

#[test]
fn a_claim_keeps_its_device_from_the_device_plugin_though_the_state_is_lost() {
    let mut cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.daemon.kill();
    fs::remove_dir_all(cluster.rig.path("state")).unwrap();
    cluster.rig.config(&sriov(&entry(VFS, "sriov", "")));
    cluster.revive();
    cluster.kubelet.expect(VFS, SECOND);
    assert_eq!(cluster.daemon.records("the record of claims is lost; going by its copy").len(), 1);
    cluster.registry.unprepare("claim").unwrap();
    cluster.kubelet.expect(VFS, BOTH);
    cluster.daemon.kill();
    cluster.daemon = cluster.rig.daemon();
    cluster.daemon.await_scans("sriov");
    assert_eq!(cluster.claims(), [""; 0]);
}

#[test]
fn a_renamed_driver_stays_for_a_claim_that_it_refused_also_after_a_restart() {
    let mut cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.prepare("refused", &[FIRST]).unwrap_err();
    cluster.registry.unprepare("claim").unwrap();
    cluster.rig.config(&config("").replace(DRIVER, "next.example.com"));
    eventually_eq([DRIVER, "next.example.com"], || cluster.registry.drivers());
    eventually_eq(vec!["next.example.com"; 2], || {
        Vec::from_iter(
            cluster.devices().iter().map(|(_, spec)| spec["driver"].as_str().unwrap().to_owned()),
        )
    });
    cluster.daemon.kill();
    cluster.daemon = cluster.rig.daemon();
    cluster.daemon.expect_count("registered with the kubelet", 2);
    assert_eq!(cluster.claims(), ["refused refused"]);
    cluster.registry.choose_driver(DRIVER);
    cluster.registry.unprepare("refused").unwrap();
    assert_eq!(cluster.claims(), [""; 0]);
    eventually_eq(["next.example.com"], || cluster.registry.drivers());
}

#[test]
fn a_device_that_a_claim_holds_reaches_the_device_plugin_only_when_it_is_unprepared() {
    let mut cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.allocate("late", &[SECOND]);
    cluster.rig.config(&sriov(&entry(VFS, "sriov", "")));
    cluster.kubelet.expect(VFS, SECOND);
    cluster.expect("");
    assert!(cluster.registry.prepare("late").is_err());

    cluster.crash();
    cluster.kubelet.expect(VFS, SECOND);
    cluster.registry.prepare("claim").unwrap();
    assert!(cluster.kubelet.allocate("pod", VFS, &[FIRST]).is_err());
    cluster.registry.unprepare("claim").unwrap();
    cluster.kubelet.expect(VFS, BOTH);
    cluster.registry.unprepare("late").unwrap();
    eventually_eq((0, 0), || (cluster.registry.drivers().len(), cluster.api.slices().len()));
}

#[test]
fn a_renamed_driver_stays_until_its_last_claim_ends() {
    let cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.rig.config(&config("").replace(DRIVER, "next.example.com"));
    let published = || {
        let line = |(device, spec): &(Value, Value)| {
            format!("{} {}", spec["driver"].as_str().unwrap(), id(device))
        };
        Vec::from_iter(cluster.devices().iter().map(line))
    };
    eventually_eq([format!("next.example.com {SECOND}")], published);
    eventually_eq([DRIVER, "next.example.com"], || cluster.registry.drivers());
    let status = || crate::operate::text(&cluster.rig, &["status"]);
    assert!(status().contains("example.com/vf (DRA next.example.com) sriov 1 of 1"));
    eventually_eq(false, || status().contains("No pod can get example.com/vf (DRA next"));
    cluster.daemon.expect_log("device is moving out", "device", SECOND);
    assert_eq!(cluster.daemon.records("device is unhealthy").len(), 0);
    cluster.registry.unprepare("claim").unwrap();
    eventually_eq([FIRST, SECOND].map(|id| format!("next.example.com {id}")), published);
    eventually_eq((1, 1), || (cluster.registry.drivers().len(), cluster.api.slices().len()));
}

#[test]
fn a_daemon_that_stands_by_passes_calls_on_and_takes_the_claims_back() {
    let cluster = cluster("");
    cluster.prepare("before", &[FIRST]).unwrap();
    let mut newer = cluster.rig.daemon();
    eventually_eq([DRIVER, DRIVER], || cluster.registry.drivers());
    expect_refusal(cluster.prepare("rival", &[FIRST]), "default/before");
    cluster.prepare("meanwhile", &[SECOND]).unwrap();
    newer.expect_log("prepared", "claim", "default/meanwhile");
    cluster.registry.unprepare("before").unwrap();

    newer.stop(Signal::SIGKILL);
    expect_refusal(cluster.prepare("other", &[SECOND]), "default/meanwhile");
    cluster.registry.prepare("rival").unwrap();
    assert_eq!(cluster.relay.writes(), ["POST"]);
}
