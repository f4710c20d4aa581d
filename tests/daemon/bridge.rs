//! These tests check that a handover has no gap, on the kubelets up to 1.36 and on later ones.

use devplug_testkit::{Kubelet, Signal, beside, eventually_eq};

use crate::*;

const REGISTERED: &str = "registered with the kubelet";
const OTHER: &str = "example.com/other";

/// Returns a kubelet that allows two registrations of a name to overlap, or one that does not.
pub fn kubelet(rig: &Rig, overlaps: bool) -> Kubelet {
    let kubelet = rig.kubelet();
    kubelet.faults(|faults| faults.keyed_by_socket = overlaps);
    kubelet
}

fn admit_and_end(kubelet: &Kubelet) {
    kubelet.admit("pod", VFS, 1).unwrap();
    kubelet.end("pod");
}

#[test]
fn no_call_fails_in_a_handover_and_the_kubelet_notices_the_new_leaders_exit() {
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        let (kubelet, mut old) = (kubelet(&rig, overlaps), rig.daemon());
        kubelet.expect(VFS, BOTH);
        beside(
            1,
            || admit_and_end(&kubelet),
            || {
                for _ in 0..2 {
                    let new = rig.daemon();
                    new.expect_count(REGISTERED, 1);
                    new.await_scans("sriov");
                    assert!(
                        old.records("").iter().all(|one| one["level"] != "WARN"),
                        "{}",
                        old.log()
                    );
                    assert!(std::mem::replace(&mut old, new).stop(Signal::SIGTERM).success());
                }
            },
        );
        eventually_eq((1, 0), || (kubelet.seen(VFS).streams, kubelet.seen(VFS).stops));
        old.stop(Signal::SIGKILL);
        eventually_eq(0, || kubelet.seen(VFS).healthy().len());
    }
}

#[test]
fn a_kubelet_that_takes_longer_than_an_ordinary_attempt_may_still_has_no_gap() {
    let rig = rig_with_vfs("");
    let (kubelet, _old) = (kubelet(&rig, false), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.faults(|faults| faults.before_dial = std::time::Duration::from_millis(5500));
    let new = rig.daemon();
    new.expect_count(REGISTERED, 1);
    admit_and_end(&kubelet);
    assert_eq!((kubelet.seen(VFS).stops, new.records("cannot register").len()), (0, 0));
}

#[test]
fn a_standby_ends_its_overlap_by_itself() {
    let rig = rig_with_vfs("");
    let (kubelet, _old) = (kubelet(&rig, true), rig.daemon());
    kubelet.expect(VFS, BOTH);
    let new = rig.daemon();
    new.expect_count(REGISTERED, 1);
    eventually_eq(1, || kubelet.seen(VFS).streams);
    admit_and_end(&kubelet);
    assert_eq!(kubelet.seen(VFS).stops, 0);
}

#[test]
fn with_the_bridge_off_no_registration_fails_and_only_an_earlier_kubelet_has_a_gap() {
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        let (kubelet, _old) = (kubelet(&rig, overlaps), rig.daemon_with(&["--bridge=false"]));
        kubelet.expect(VFS, BOTH);
        let new = rig.daemon_with(&["--bridge=false"]);
        new.expect_count(REGISTERED, 1);
        kubelet.expect(VFS, BOTH);
        admit_and_end(&kubelet);
        let seen = kubelet.seen(VFS);
        assert_eq!((seen.failed_registrations, seen.stops), (0, usize::from(!overlaps)));
    }
}

#[test]
fn a_changed_entry_makes_no_gap_for_the_other_resources() {
    let config = |first: &str| sriov(&(first.to_owned() + &entry(VFS, "sriov", "")));
    let second = |rest: &str| entry(OTHER, "sriov", &format!("match.vf_index = 1\n{rest}"));
    let renamed = entry("example.com/renamed", "sriov", "match.vf_index = 1");
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        rig.config(&config(&second("")));
        let (kubelet, mut old) = (kubelet(&rig, overlaps), rig.daemon());
        kubelet.expect(VFS, "0000:3b:02.0");
        beside(
            1,
            || admit_and_end(&kubelet),
            || {
                // Only the first and the last change take the slots of the other resource away.
                for (n, first) in [second("replicas = 2"), second("replicas = 3"), renamed.clone()]
                    .iter()
                    .enumerate()
                {
                    let new =
                        rig.daemon_with(&[&rig.other_config(&format!("{n}.toml"), &config(first))]);
                    new.expect_log(REGISTERED, "resource", VFS);
                    new.expect_log(REGISTERED, "resource", if n < 2 { OTHER } else { "renamed" });
                    new.await_scans("sriov");
                    std::mem::replace(&mut old, new).stop(Signal::SIGTERM);
                    assert!(n == 2 || kubelet.seen(OTHER).stops <= 1);
                }
            },
        );
        assert_eq!(kubelet.seen(VFS).stops, 0);
    }
}

#[test]
fn a_device_that_a_new_entry_takes_from_an_unchanged_one_is_never_granted_twice() {
    const SECOND: &str = "0000:3b:02.1";
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        let (kubelet, old) = (kubelet(&rig, overlaps), rig.daemon());
        kubelet.expect(VFS, BOTH);
        let entries = entry(OTHER, "sriov", "match.vf_index = 1") + &entry(VFS, "sriov", "");
        let new = rig.daemon_with(&[&rig.other_config("new.toml", &sriov(&entries))]);
        // The new daemon cannot register while it is frozen, which leaves the bridge in use.
        eventually_eq(true, || kubelet.seen(VFS).registrations > 1);
        new.process().freeze();
        old.expect_log("standing by", "reason", "a newer daemon serves");
        if kubelet.seen(VFS).registrations == 2 {
            assert_eq!(kubelet.seen(VFS).healthy(), ["0000:3b:02.0"]);
        }
        assert!(kubelet.call(VFS, async |plugin| plugin.allocate(request(SECOND)).await).is_err());
        kubelet.allocate("during", VFS, &["0000:3b:02.0"]).unwrap();
        new.process().signal(Signal::SIGCONT);
        kubelet.expect(OTHER, SECOND);
        kubelet.expect(VFS, "0000:3b:02.0");
        assert_eq!(kubelet.seen(VFS).stops, 0);
    }
}

fn request(id: &str) -> devplug_testkit::proto::AllocateRequest {
    let container = devplug_testkit::proto::ContainerAllocateRequest { ids: vec![id.to_owned()] };
    devplug_testkit::proto::AllocateRequest { containers: vec![container] }
}

#[test]
fn a_bridged_name_that_the_newcomer_never_registers_is_withdrawn() {
    for overlaps in [false, true] {
        let rig = rig_with_vfs("");
        let (kubelet, old) = (kubelet(&rig, overlaps), rig.daemon());
        kubelet.expect(VFS, BOTH);
        let config = rig.other_config("new.toml", &sriov(&entry(VFS, "sriov", "")));
        let new = rig.daemon_with(&[&config]);
        // The newcomer has named its devices by the time that the bridge begins.
        eventually_eq(true, || kubelet.seen(VFS).registrations > 1);
        old.process().freeze();
        rig.other_config("new.toml", &sriov(&entry(OTHER, "sriov", "")));
        new.expect_count("the config is reloaded", 1);
        old.process().signal(Signal::SIGCONT);
        kubelet.expect(OTHER, BOTH);
        eventually_eq((0, false), || (kubelet.seen(VFS).healthy().len(), kubelet.reaches(VFS)));
    }
}
