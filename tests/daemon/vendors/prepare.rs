//! These tests call a backend's `prepare` through PreStartContainer.

use std::{fs, thread};

use devplug_testkit::eventually_eq;

use super::*;

fn prepared(rig: &Rig) -> String {
    fs::read_to_string(rig.path("script/prepared")).unwrap_or_default()
}

#[test]
fn each_entry_prepares_its_own_devices_and_shared_ones_are_left_alone() {
    let entries = |second: &str| {
        entry(CARDS, "acme", "match.label = \"a\"\noptions.tag = \"x\"")
            + &entry(CARDS, "acme", second)
    };
    let rig = faulty(&format!("{QUICK}\n{}", entries("options.tag = \"y\"")));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(CARDS, "a b");
    kubelet.allocate("pod", CARDS, &["b", "a"]).unwrap();
    assert_eq!(prepared(&rig), "", "admission calls no backend");
    kubelet.start_container(CARDS, &["b", "a"]).unwrap();
    assert_eq!(prepared(&rig), "x:a;y:b;");
    kubelet.end("pod");

    rig.config(&acme(&format!("{QUICK}\n{}", entries("replicas = 2"))));
    daemon.expect_count("shared ones go without", 1);
    kubelet.expect(CARDS, "a b::0 b::1");
    kubelet.start_container(CARDS, &["b::0"]).unwrap();
    kubelet.start_container(CARDS, &["b::1", "a"]).unwrap();
    assert_eq!(prepared(&rig), "x:a;y:b;x:a;");
    assert!(
        kubelet.start_container(CARDS, &["a", "z"]).unwrap_err().message().ends_with("z is gone")
    );
}

#[test]
fn a_container_does_not_start_unless_its_devices_were_prepared() {
    let rig = faulty("timeout = \"2s\"\ngrace = \"1h\"\nscan_interval = \"24h\"");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(CARDS, "a b");
    let start = || kubelet.start_container(CARDS, &["a"]).map_err(|e| e.message().to_owned());
    for (fault, reason) in [
        ("prepare.fail", "no luck in prepare"),
        ("prepare.crash", "SIGSEGV"),
        ("prepare.hang", "did not answer within 2s"),
    ] {
        script(&rig, fault, true);
        let error = start().unwrap_err();
        assert!(error.contains(reason), "{error}");
        script(&rig, fault, false);
        eventually_eq(Ok(()), start);
    }

    // The scan that follows a `prepare` is the only one that can show this.
    script(&rig, "scan.fail", true);
    eventually_eq(
        Err(format!("{CARDS} is not prepared: its backend is down: no luck in scan")),
        start,
    );
}

/// A `prepare` that lived on could finish under a container that another daemon has let start.
#[test]
fn a_prepare_that_hangs_blocks_no_admission_and_ends_with_its_connection() {
    let rig = faulty("timeout = \"24h\"");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(CARDS, "a b");
    let worker = daemon.worker("acme");
    script(&rig, "prepare.hang", true);
    thread::scope(|scope| {
        let start = scope.spawn(|| kubelet.start_container(CARDS, &["a"]));
        eventually_eq(":a;", || prepared(&rig));
        kubelet.allocate("pod", CARDS, &["b"]).unwrap();
        let _newer = rig.daemon();
        assert!(start.join().unwrap().is_err());
        eventually_eq(false, || worker.is_alive());
    });
    daemon.expect_log("the backend is down", "reason", "nobody waits");
}
