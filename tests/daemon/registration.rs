use std::fs;

use devplug_testkit::{Signal, eventually_eq};

use crate::*;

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
        kubelet.stop();
        kubelet.faults(|faults| faults.keyed_by_socket = round % 2 == 0);
        kubelet.start();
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
    eventually_eq(1, || sockets(&rig));
}

#[test]
fn the_longest_valid_name_works() {
    let name = format!("{}/{}", ["d".repeat(48).as_str(); 5].join("."), "n".repeat(63));
    let rig = rig_with_vfs(&format!("match.vf_index = 0\n{}", entry(&name, "sriov", "cdi = true")));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(&name, "0000:3b:02.1");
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

#[test]
fn a_stream_that_the_kubelet_reopens_counts_as_registered() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.reopen_stream(VFS);
    eventually_eq(2, || kubelet.seen(VFS).lists);
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).registrations, kubelet.seen(VFS).streams), (1, 1));
}

#[test]
fn a_stream_counts_when_its_reply_never_comes_or_an_error_came_first() {
    for (withhold_reply, dial_late) in [(1, 0), (0, 1)] {
        let rig = rig_with_vfs("");
        let kubelet = rig.kubelet();
        kubelet.faults(|faults| {
            (faults.withhold_reply, faults.dial_late) = (withhold_reply, dial_late)
        });
        let daemon = rig.daemon();
        kubelet.expect(VFS, BOTH);
        daemon.await_scans("sriov");
        assert_eq!(
            (kubelet.seen(VFS).registrations, daemon.records("cannot register").len()),
            (1, 0)
        );
    }
}

#[test]
fn one_register_that_is_never_answered_holds_up_no_other_and_is_tried_again() {
    let rig = rig_with_vfs(&format!("match.vf_index = 0\n{}", entry("example.com/b", "sriov", "")));
    let kubelet = rig.kubelet();
    kubelet.faults(|faults| faults.ignore = 1);
    let daemon = rig.daemon();
    kubelet.expect(VFS, "0000:3b:02.0");
    kubelet.expect("example.com/b", "0000:3b:02.1");
    let order = daemon
        .records("regist")
        .iter()
        .map(|record| record["level"] == "WARN")
        .take(2)
        .collect::<Vec<_>>();
    assert_eq!(order, [false, true], "one registers before the other times out");
}

#[test]
fn it_registers_only_after_a_slow_teardown_has_ended() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.faults(|faults| faults.teardown = std::time::Duration::from_millis(80));
    for round in 1..=3 {
        eventually_eq(round, || kubelet.seen(VFS).registrations);
        kubelet.expect(VFS, BOTH);
        // This is long enough for a teardown that the registration had overtaken to take effect.
        (0..2).for_each(|_| daemon.await_scans("sriov"));
        assert!(kubelet.reaches(VFS));
        kubelet.drop_stream(VFS);
    }
}

#[test]
fn a_replaced_plugin_directory_is_served_again() {
    let rig = rig_with_vfs("");
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    fs::rename(rig.path("kubelet/device-plugins"), rig.path("old")).unwrap();
    fs::create_dir(rig.path("kubelet/device-plugins")).unwrap();
    eventually_eq(true, || rig.path("kubelet/device-plugins/devplugd/default/handover.d").exists());
    assert!(
        daemon.records("lost the kubelet").is_empty(),
        "there is no kubelet to register with yet"
    );
    kubelet.restart();
    kubelet.expect(VFS, BOTH);
    daemon.expect_log("lost the kubelet", "cause", "the plugin directory was replaced");
}

#[test]
fn other_files_in_the_plugin_directory_disturb_nothing() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    let dir = rig.path("kubelet/device-plugins");
    let other = std::os::unix::net::UnixListener::bind(dir.join("other.sock")).unwrap();
    drop((other, fs::remove_file(dir.join("other.sock"))));
    fs::set_permissions(
        dir.join("kubelet.sock"),
        std::os::unix::fs::PermissionsExt::from_mode(0o600),
    )
    .unwrap();
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).registrations, daemon.records("lost the kubelet").len()), (1, 0));
}

#[test]
fn each_cause_is_counted_by_itself() {
    let rig = rig_with_vfs("");
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    for round in 1..=3 {
        daemon.expect_count("registered with the kubelet", round);
        kubelet.expect(VFS, BOTH);
        if round < 3 { kubelet.drop_stream(VFS) } else { kubelet.stop() }
    }
    daemon.expect_count("lost the kubelet", 3);
    let losses = daemon.records("lost the kubelet");
    let losses: Vec<String> = losses
        .iter()
        .map(|r| format!("{} {} {}", r["level"], r["cause"], r["count"]).replace('"', ""))
        .collect();
    assert_eq!(
        losses,
        [
            "INFO the stream ended 1",
            "INFO the stream ended 2",
            "INFO the kubelet stopped or restarted 1"
        ]
    );
}

#[test]
fn a_kubelet_that_silently_forgot_the_resource_is_told_again() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.forget(VFS);
    daemon.expect_log("lost the kubelet", "cause", "does not believe our list");
    kubelet.expect(VFS, BOTH);
    kubelet.admit("pod", VFS, 2).unwrap();
}

#[test]
fn a_rival_is_named_and_not_fought_and_the_name_comes_back_when_it_leaves() {
    let rig = rig_with_vfs("match.vf_index = 0");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0");
    let config = rig.other_config("rival.toml", &sriov(&entry(VFS, "sriov", "match.vf_index = 1")));
    let mut rival = rig.daemon_with(&["--instance=rival", &config]);
    rival.expect_log("holds this name; registering over it", "resource", VFS);
    daemon.expect_log("another plugin claims this name", "resource", VFS);
    assert_eq!(kubelet.seen(VFS).registrations, 2);
    rival.stop(Signal::SIGTERM);
    daemon.expect_log("lost the kubelet", "cause", "another plugin took the name");
    kubelet.expect(VFS, "0000:3b:02.0");
    kubelet.admit("pod", VFS, 1).unwrap();
}

#[test]
fn reconnects_leak_nothing() {
    let rig = rig_with_vfs("");
    let (mut kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let mut reconnect = |times: usize| {
        for round in 0..times {
            eventually_eq(true, || kubelet.admit("pod", VFS, 1).is_ok());
            kubelet.end("pod");
            if round % 2 == 0 { kubelet.drop_stream(VFS) } else { kubelet.restart() }
        }
        kubelet.expect(VFS, BOTH);
        daemon.await_scans("sriov");
    };
    reconnect(2);
    let (descriptors, tasks) = daemon.descriptors_and_tasks();
    reconnect(60);
    // PodResources' connection may have been down at the first count.
    eventually_eq(true, || {
        daemon.descriptors_and_tasks().0 <= descriptors + 1
            && daemon.descriptors_and_tasks().1 <= tasks + 3
    });
    assert_eq!(sockets(&rig), 1);
}

#[test]
fn touching_the_kubelets_socket_ends_no_registration() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    let socket = rig.path("kubelet/device-plugins/kubelet.sock");
    let touch = std::process::Command::new("touch").args(["-d", "1 hour"]).arg(&socket).status();
    assert!(touch.unwrap().success());
    // Any new socket in the directory makes the daemon look at the kubelet's socket.
    std::os::unix::net::UnixListener::bind(socket.with_file_name("other.sock")).unwrap();
    daemon.await_scans("sriov");
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).registrations, kubelet.seen(VFS).streams), (1, 1));
}
