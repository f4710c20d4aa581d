//! These tests cover `devplugd probe` and the notifications to systemd.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use devplug_testkit::{Daemon, Kubelet, Signal, eventually, put};

use crate::*;

/// Waits until the probe exits with `status` and prints `text`.
#[track_caller]
fn expect(rig: &Rig, args: &[&str], status: i32, text: &str) {
    eventually(text, || {
        let outcome = rig.run(&[&["probe", "--timeout=200ms"], args].concat());
        let is_expected =
            outcome.status == status && (outcome.stdout.clone() + &outcome.stderr).contains(text);
        if is_expected { Ok(()) } else { Err(outcome) }
    });
}

#[test]
fn only_a_stuck_daemon_is_not_live_and_only_a_serving_one_is_ready() {
    let rig = rig_with_vfs("");
    rig.config(&sriov(&format!(
        "wait_for = [\"$RIG/go\"]\ntimeout = \"24h\"\n{}",
        entry(VFS, "sriov", "")
    )));
    expect(&rig, &["live"], 1, "no daemon of instance default");
    let mut daemon = rig.daemon();
    expect(&rig, &["live"], 0, "live");
    expect(&rig, &["live", "--instance=other"], 1, "no daemon of instance other");
    expect(&rig, &["ready"], 1, "backend sriov has had no good scan");
    put(&rig.path("go"), "");
    expect(&rig, &["ready"], 1, "example.com/vf is not registered with the kubelet");

    let mut kubelet: Kubelet = rig.kubelet();
    expect(&rig, &["ready"], 0, "ready: serving");
    kubelet.stop();
    daemon.worker("sriov").freeze();
    expect(&rig, &["ready"], 1, "not registered");
    expect(&rig, &["live"], 0, "live");

    daemon.process().freeze();
    expect(&rig, &["live"], 1, "does not answer");
    daemon.stop(Signal::SIGKILL);
    let stale = file_names(&rig.path("run"));
    daemon = rig.daemon();
    expect(&rig, &["live"], 0, "live");
    let [socket] = &file_names(&rig.path("run"))[..] else { panic!("{stale:?} stays") };
    assert_eq!(
        rig.path("run").join(socket).metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    daemon.stop(Signal::SIGTERM);
    assert_eq!(file_names(&rig.path("run")), [""; 0]);
}

/// The disk that hangs keeps the first lists from the front end for a while after the election.
#[test]
fn a_new_leader_is_not_ready_before_its_resources_are_registered() {
    let rig = rig_with_vfs("cdi = true");
    rig.faults(&[("hung", "cdi")]);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_count("serving", 1);
    expect(&rig, &["ready"], 0, "ready: serving");
    assert_eq!(kubelet.resources(), [VFS]);
}

#[test]
fn the_old_pod_is_ready_throughout_an_upgrade_and_the_new_one_only_once_it_serves() {
    let rig = rig_with_vfs("");
    let [old, new] = ["old", "new"].map(|pod| format!("--run-dir={}", rig.path(pod).display()));
    let (_kubelet, _old) = (rig.kubelet(), rig.daemon_with(&[&old]));
    expect(&rig, &["ready", &old], 0, "ready: serving");

    let config = sriov(&format!("wait_for = [\"$RIG/go\"]\n{}", entry(VFS, "sriov", "")));
    let mut newer = rig.daemon_with(&[&new, &rig.other_config("new.toml", &config)]);
    expect(&rig, &["ready", &new], 1, "does not serve yet");
    expect(&rig, &["ready", &old], 0, "ready: serving");
    put(&rig.path("go"), "");
    expect(&rig, &["ready", &new], 0, "ready: serving");
    expect(&rig, &["ready", &old], 0, "ready: standing by for a newer daemon");
    newer.stop(Signal::SIGKILL);
    expect(&rig, &["ready", &old], 0, "ready: serving");
}

#[test]
fn systemd_hears_of_the_start_after_the_first_scans_and_then_from_the_watchdog() {
    let rig = rig_with_vfs("");
    let systemd = UnixDatagram::bind(rig.path("notify")).unwrap();
    systemd.set_read_timeout(Some(std::time::Duration::from_secs(90))).unwrap();
    let devplugd = rig.command(&["run", "--log-format=json"]);
    let mut command = std::process::Command::new("sh");
    command
        .args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"])
        .arg(devplugd.get_program())
        .args(devplugd.get_args());
    command.envs(devplugd.get_envs().map(|(name, value)| (name, value.unwrap())));
    command.env("NOTIFY_SOCKET", rig.path("notify")).env("WATCHDOG_USEC", "30000");
    let daemon = Daemon::start(command);
    let next = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    assert_eq!(next(), "READY=1");
    assert_eq!(daemon.records("the backend is up").len(), 1);
    assert_eq!([next(), next()], ["WATCHDOG=1"; 2]);
}
