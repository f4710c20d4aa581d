use devplug_testkit::{Daemon, Kubelet, Signal, eventually_eq, put};

use crate::*;

/// A handover takes two registrations: the old leader's bridge, and the new leader's own.
const AFTER_HANDOVER: usize = 3;
/// The new daemon's list, which differs from the old daemon's.
const SECOND: &str = "0000:3b:02.1";

fn newcomer(rig: &Rig, settings: &str, args: &[&str]) -> Daemon {
    let config = sriov(&format!("{settings}\n{}", entry(VFS, "sriov", "match.vf_index = 1")));
    rig.daemon_with(&[&[rig.other_config("new.toml", &config).as_str()], args].concat())
}

fn incumbent(args: &[&str]) -> (Rig, Kubelet, Daemon) {
    let rig = rig_with_vfs("");
    let (kubelet, old) = (rig.kubelet(), rig.daemon_with(args));
    kubelet.expect(VFS, BOTH);
    (rig, kubelet, old)
}

#[track_caller]
fn expect_alone(kubelet: &Kubelet, list: &str, registrations: usize) {
    kubelet.expect(VFS, list);
    assert_eq!((kubelet.seen(VFS).streams, kubelet.seen(VFS).registrations), (1, registrations));
    assert!(kubelet.reaches(VFS));
}

#[test]
fn the_newer_daemon_takes_over_and_the_olds_exit_changes_nothing() {
    let (rig, kubelet, mut old) = incumbent(&[]);
    kubelet.faults(|faults| faults.teardown = std::time::Duration::from_millis(50));
    let new = newcomer(&rig, "", &[]);
    old.expect_log("standing by", "reason", "a newer daemon serves");
    expect_alone(&kubelet, SECOND, AFTER_HANDOVER);
    assert_eq!(old.stop(Signal::SIGTERM).code(), Some(0));
    new.await_scans("sriov");
    expect_alone(&kubelet, SECOND, AFTER_HANDOVER);
    assert_eq!(
        (sockets(&rig), new.records("").iter().filter(|r| r["level"] == "WARN").count()),
        (1, 0)
    );
}

#[test]
fn the_incumbent_serves_again_when_the_newcomer_dies_and_stays_out_of_a_kubelet_restart() {
    let (rig, mut kubelet, _old) = incumbent(&[]);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        let mut new = newcomer(&rig, "", &[]);
        kubelet.expect(VFS, SECOND);
        kubelet.restart();
        expect_alone(&kubelet, SECOND, 1);
        new.stop(signal);
        expect_alone(&kubelet, BOTH, 2);
        eventually_eq(1, || sockets(&rig));
    }
}

#[test]
fn the_incumbent_serves_until_the_newcomer_can_scan() {
    let (rig, kubelet, old) = incumbent(&[]);
    let new = newcomer(&rig, "wait_for = \"$RIG/ready\"", &[]);
    new.expect_log("the backend is waiting", "reason", "ready");
    new.expect_log("standing by", "reason", "until our backends have scanned");
    old.await_scans("sriov");
    expect_alone(&kubelet, BOTH, 1);
    put(&rig.path("ready"), "");
    expect_alone(&kubelet, SECOND, AFTER_HANDOVER);
}

#[test]
fn a_backend_that_the_incumbent_lacks_too_holds_up_no_handover() {
    let (rig, kubelet, _old) = incumbent(&[]);
    let _new = newcomer(&rig, "[backend.nvidia]\ndriver_root = \"$RIG/none\"", &[]);
    expect_alone(&kubelet, SECOND, AFTER_HANDOVER);
}

#[test]
fn an_old_pod_that_restarts_does_not_take_over_again() {
    let (rig, kubelet, mut old) = incumbent(&["--pod-uid=old"]);
    let mut new = newcomer(&rig, "", &["--pod-uid=new"]);
    kubelet.expect(VFS, SECOND);
    old.stop(Signal::SIGKILL);
    let old = rig.daemon_with(&["--pod-uid=old"]);
    old.expect_log("standing by", "reason", "a newer daemon serves");
    expect_alone(&kubelet, SECOND, AFTER_HANDOVER);

    new.stop(Signal::SIGKILL);
    expect_alone(&kubelet, BOTH, 4);
    let _new = newcomer(&rig, "", &["--pod-uid=new"]);
    expect_alone(&kubelet, SECOND, 6);
}

#[test]
fn a_frozen_incumbent_is_passed_and_what_its_waking_breaks_is_healed() {
    for (keyed_by_socket, kubelet_restarts) in [(false, false), (true, false), (false, true)] {
        let rig = rig_with_vfs("");
        let (mut kubelet, old) = (crate::bridge::kubelet(&rig, keyed_by_socket), rig.daemon());
        kubelet.expect(VFS, BOTH);
        old.process().freeze();
        let new = newcomer(&rig, "", &[]);
        kubelet.expect(VFS, SECOND);
        kubelet.admit("pod", VFS, 1).unwrap();
        new.expect_count("does not step down; going ahead", 1);
        if kubelet_restarts {
            kubelet.restart();
            kubelet.expect(VFS, SECOND);
        }
        let before = kubelet.seen(VFS).registrations;
        old.process().signal(Signal::SIGCONT);
        old.expect_log("standing by", "reason", "a newer daemon serves");
        eventually_eq((true, 1, SECOND.to_owned(), true), || {
            let seen = kubelet.seen(VFS);
            (seen.registrations > before, seen.streams, seen.summary(), kubelet.reaches(VFS))
        });
    }
}

#[test]
fn the_newcomer_drains_what_only_the_incumbents_config_had() {
    let (rig, kubelet, mut old) = incumbent(&[]);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    let _new = rig.daemon_with(&[
        &rig.other_config("new.toml", &sriov(&entry("example.com/new", "sriov", "")))
    ]);
    kubelet.expect("example.com/new", SECOND);
    old.stop(Signal::SIGTERM);
    kubelet.expect(VFS, "0000:3b:02.0");
    kubelet.end("pod");
    kubelet.expect("example.com/new", BOTH);
    eventually_eq((0, 1), || (kubelet.seen(VFS).streams, sockets(&rig)));
}

#[test]
fn different_instances_never_disturb_each_other() {
    let (rig, kubelet, first) = incumbent(&[]);
    let config = rig.other_config("other.toml", &sriov(&entry("other.com/vf", "sriov", "")));
    let mut other = rig.daemon_with(&["--instance=other", &config]);
    kubelet.expect("other.com/vf", BOTH);
    other.stop(Signal::SIGKILL);
    first.await_scans("sriov");
    expect_alone(&kubelet, BOTH, 1);
    assert!(first.records("standing by").is_empty());
}

#[test]
fn the_incumbent_drains_a_templates_name_that_only_the_newcomer_served() {
    let (rig, kubelet, _old) = incumbent(&[]);
    let config = rig.other_config("new.toml", &sriov(&entry("b.com/{driver}", "sriov", "")));
    let mut new = rig.daemon_with(&[&config]);
    kubelet.expect("b.com/iavf", BOTH);
    kubelet.allocate("pod", "b.com/iavf", &["0000:3b:02.0"]).unwrap();
    new.await_scans("sriov");
    new.stop(Signal::SIGKILL);
    eventually_eq(2, || kubelet.seen("b.com/iavf").registrations);
    kubelet.expect("b.com/iavf", "0000:3b:02.0");
    kubelet.expect(VFS, SECOND);
}

#[test]
fn the_standby_keeps_out_while_the_plugin_directory_is_missing() {
    let (rig, mut kubelet, old) = incumbent(&["--pod-uid=old"]);
    let new = newcomer(&rig, "", &[]);
    kubelet.expect(VFS, SECOND);
    kubelet.stop();
    std::fs::rename(rig.path("kubelet/device-plugins"), rig.path("gone")).unwrap();
    // This is long enough for each daemon to have seen that the other's election file is gone.
    (0..50).for_each(|_| new.await_scans("sriov"));
    kubelet.start();
    let board = || file_names(&rig.path("kubelet/device-plugins/devplugd/default/handover.d"));
    eventually_eq((4, true), || {
        (board().len(), board().iter().any(|name| name.ends_with("-old.rank")))
    });
    expect_alone(&kubelet, SECOND, 1);
    assert_eq!(old.records("serving").len(), 1);
}
