use std::fs;

use devplug_testkit::{Signal, eventually_eq};

use crate::*;

const BOTH: &str = "0000:3b:02.0 0000:3b:02.1";

fn sockets(rig: &Rig) -> usize {
    file_names(&rig.path("kubelet/device-plugins"))
        .iter()
        .filter(|name| name.starts_with("devplugd-"))
        .count()
}

#[test]
fn it_waits_for_a_late_kubelet_and_follows_each_restart() {
    let rig = rig_with_vfs("");
    let daemon = rig.daemon();
    daemon.expect_log("waiting for the kubelet", "cause", "No such file");
    let mut kubelet = rig.kubelet();
    for round in 0..10 {
        kubelet.expect(VFS, BOTH);
        kubelet.admit("pod", VFS, 2).unwrap();
        kubelet.end("pod");
        assert_eq!((kubelet.seen(VFS).registrations, sockets(&rig)), (1, 1));
        kubelet.faults(|faults| faults.keyed_by_socket = round % 2 == 0);
        kubelet.restart();
    }
    assert_eq!(daemon.records("").iter().filter(|record| record["level"] == "ERROR").count(), 0);
}

#[test]
fn it_registers_again_when_the_stream_ends_or_its_socket_is_deleted() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let healed = |registrations: usize, cause: &str| {
        daemon.expect_log("lost the kubelet", "cause", cause);
        eventually_eq(true, || kubelet.seen(VFS).registrations >= registrations);
        kubelet.expect(VFS, BOTH);
        kubelet.admit(cause, VFS, 1).unwrap();
        assert_eq!((kubelet.seen(VFS).streams, sockets(&rig)), (1, 1));
    };
    kubelet.expect(VFS, BOTH);
    kubelet.drop_stream(VFS);
    healed(2, "the stream ended");
    fs::remove_file(rig.path("kubelet/device-plugins").join(kubelet.seen(VFS).endpoint)).unwrap();
    healed(3, "our socket was deleted");
}

#[test]
fn a_refusal_is_retried_and_logged_once_and_a_lost_reply_is_no_failure() {
    let rig = rig_with_vfs("");
    let kubelet = rig.kubelet();
    kubelet.faults(|faults| (faults.refuse, faults.lose_reply) = (3, 1));
    let daemon = rig.daemon();
    kubelet.expect(VFS, BOTH);
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).registrations, daemon.records("cannot register").len()), (1, 1));
}

#[test]
fn a_new_kubelet_ends_the_wait_for_one_that_never_answers() {
    let rig = rig_with_vfs("");
    let mut kubelet = rig.kubelet();
    kubelet.faults(|faults| faults.ignore = u32::MAX);
    let daemon = rig.daemon();
    eventually_eq(1, || sockets(&rig));
    kubelet.stop();
    kubelet.faults(|faults| faults.ignore = 0);
    kubelet.start();
    kubelet.expect(VFS, BOTH);
    assert!(!daemon.log().contains("opened no stream"));
}

#[test]
fn sigterm_sends_no_last_list_and_leaves_no_socket_or_worker() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    let worker = daemon.worker("sriov");
    worker.freeze();
    assert_eq!(daemon.stop(Signal::SIGTERM).code(), Some(0));
    eventually_eq((0, false), || (kubelet.seen(VFS).streams, worker.is_alive()));
    assert_eq!((kubelet.seen(VFS).lists, sockets(&rig)), (1, 0));
}

#[test]
fn the_socket_of_a_killed_daemon_is_removed_by_the_next() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    daemon.stop(Signal::SIGKILL);
    eventually_eq((0, 1), || (kubelet.seen(VFS).streams, sockets(&rig)));
    let _next = rig.daemon();
    kubelet.expect(VFS, BOTH);
    assert_eq!(sockets(&rig), 1);
}

#[test]
fn the_longest_valid_name_works() {
    let name = format!("{}/{}", ["d".repeat(48).as_str(); 5].join("."), "n".repeat(63));
    let rig = rig_with_vfs(&format!("match.vf_index = 0\n{}", entry(&name, "sriov", "cdi = true")));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(&name, "0000:3b:02.1");
}

#[test]
fn a_new_daemon_recovers_when_the_old_ones_exit_takes_its_stream() {
    let rig = rig_with_vfs("");
    let (kubelet, mut old) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    let new = rig.daemon();
    eventually_eq(2, || kubelet.seen(VFS).lists);
    old.stop(Signal::SIGTERM);
    new.expect_log("lost the kubelet", "cause", "the stream ended");
    eventually_eq(3, || kubelet.seen(VFS).registrations);
    kubelet.expect(VFS, BOTH);
}

#[test]
fn a_stream_that_the_kubelet_opens_itself_gets_the_full_list() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.redial(VFS);
    kubelet.expect(VFS, BOTH);
    assert_eq!(kubelet.seen(VFS).lists, 2);
}
