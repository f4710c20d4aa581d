//! These tests cover `devplugd clean`. Those with DRA claims are in `dra/clean.rs`.

use std::fs;
use std::os::unix::net::UnixListener;
use std::process::Command;

use devplug_testkit::{Daemon, Kubelet, Signal, Usb, eventually_eq, put};
use walkdir::WalkDir;

use crate::*;

const TTYS: &str = "example.com/tty";
const FIRST: &str = "0000:3b:02.0";
const INSTANCE_DIR: &str = "kubelet/device-plugins/devplugd/default";
const MULTUS: &str = "host/var/run/k8s.cni.cncf.io/devinfo/dp";
const SHARED: [&str; 6] = ["cdi", "host", "kubelet", "nfd", "run", "state"];

/// Returns all but the directories under these directories of the rig.
pub fn files(rig: &Rig, dirs: &[&str]) -> Vec<String> {
    let all = dirs.iter().flat_map(|dir| WalkDir::new(rig.path(dir)).sort_by_file_name()).flatten();
    let files = all.filter(|entry| !entry.file_type().is_dir());
    files.map(|file| file.path().display().to_string()).collect()
}

/// Checks that `clean` refuses with these words, and removes nothing.
#[track_caller]
pub fn expect_refusal(rig: &Rig, args: &[&str], words: &str) {
    let outcome = rig.run(&[&["clean"], args].concat());
    assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""), "{outcome:?}");
    assert!(outcome.stderr.contains(words), "{outcome:?}");
    assert!(rig.path("state/default/config.history.json").exists());
}

/// Returns a node whose daemon serves two VFs, and on which a pod holds the first.
fn node_with_pod() -> (Rig, Kubelet, Daemon) {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.run("bystander", &[]);
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &[FIRST]).unwrap();
    eventually_eq(true, || rig.path("state/default/config.history.json").exists());
    (rig, kubelet, daemon)
}

#[test]
fn all_files_of_the_instance_go_and_no_others() {
    let rig = rig_with_vfs("");
    rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 });
    let kubelet = rig.kubelet();
    // The other instance's name begins with ours.
    let theirs = entry("theirs.com/vf", "sriov", "cdi = true");
    let theirs = rig.other_config("theirs.toml", &sriov(&theirs));
    let mut other = rig.daemon_with(&[&theirs, "--instance=default-2"]);
    kubelet.expect("theirs.com/vf", BOTH);
    eventually_eq(true, || rig.path("state/default-2/config.history.json").exists());
    other.kill();
    for file in ["cdi/vendor.json", "nfd/devplugd.default-2.sriov", "state/default/notes.txt"] {
        put(&rig.path(file), "");
    }
    let others = files(&rig, &SHARED);

    let ttys = entry(TTYS, "udev", "match.subsystem = \"tty\"");
    rig.config(&format!("[backend.udev]\n{ttys}{}", sriov(&entry(VFS, "sriov", "cdi = true"))));
    let mut daemon = rig.daemon();
    kubelet.expect(VFS, BOTH);
    eventually_eq(1, || kubelet.seen(TTYS).healthy().len());
    rig.json(&["cordon", FIRST, "--reason=optics"]);
    daemon.kill();
    put(&rig.path("nfd/devplugd.default.sriov"), "");
    put(&rig.path("state/default/udev.json.damaged-1"), "");
    fs::remove_file(rig.path("config.toml")).unwrap();
    let mut ours = files(&rig, &SHARED);
    ours.retain(|file| !others.contains(file));
    let kinds = ["cdi/", "/udev/", "/devinfo/", "plugins/devplugd-", "run/", "cordons.json"];
    assert!(kinds.iter().all(|kind| ours.iter().any(|file| file.contains(kind))), "{ours:#?}");

    let nfd_dir = format!("--nfd-dir={}", rig.path("nfd").display());
    let outcome = rig.run(&["clean", &nfd_dir]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    assert_eq!(files(&rig, &SHARED), others);
    for file in ours {
        assert!(outcome.stdout.contains(&format!("removed {file}\n")), "{file}: {outcome:?}");
    }
    assert!(!rig.path(INSTANCE_DIR).exists());
    let again = rig.run(&["clean", &nfd_dir]);
    assert_eq!((again.status, again.stdout.contains("removed")), (0, false));
}

#[test]
fn a_node_that_never_had_a_daemon_is_clean_and_needs_no_kubelet() {
    let rig = rig();
    let outcome = rig.run(&["clean"]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    assert!(SHARED.iter().all(|dir| !rig.path(dir).exists()));
}

#[test]
fn a_running_daemon_stops_it_even_by_force_and_from_another_pod() {
    let (rig, _kubelet, daemon) = node_with_pod();
    let another_pod = format!("--run-dir={}", rig.path("elsewhere").display());
    expect_refusal(&rig, &[], "a daemon of instance default is running");
    daemon.process().freeze();
    expect_refusal(&rig, &["--force", &another_pod], "a daemon of instance default is running");
}

#[test]
fn a_pod_stops_it_until_the_pod_ends() {
    let (rig, mut kubelet, mut daemon) = node_with_pod();
    daemon.stop(Signal::SIGTERM);
    let held = "pod default/pod holds 0000:3b:02.0 of example.com/vf";
    expect_refusal(&rig, &[], held);
    // An earlier release left only its configs.
    fs::remove_file(rig.path(INSTANCE_DIR).join("sriov.published")).unwrap();
    expect_refusal(&rig, &[], held);
    kubelet.faults(|faults| faults.pods_unknown = true);
    expect_refusal(&rig, &[], "the kubelet has not listed its pods");
    kubelet.faults(|faults| faults.pods_unknown = false);
    kubelet.stop();
    expect_refusal(&rig, &[], "cannot ask the kubelet");

    kubelet.start();
    kubelet.admit_elsewhere("foreign", "vendor.com/card", "card0", &["/dev/card0"]);
    kubelet.end("pod");
    assert_eq!(rig.run(&["clean"]).status, 0);
    assert!(!rig.path("state/default").exists());
}

#[test]
fn force_needs_no_kubelet() {
    let (rig, mut kubelet, mut daemon) = node_with_pod();
    daemon.stop(Signal::SIGTERM);
    kubelet.stop();
    assert_eq!(rig.run(&["clean", "--force"]).status, 0);
    assert_eq!(files(&rig, &["host", "state", INSTANCE_DIR]), [""; 0]);
}

#[test]
fn an_instance_that_took_over_keeps_its_files_and_only_pods_that_need_ours_count() {
    let (rig, kubelet, mut daemon) = node_with_pod();
    rig.config(&sriov(&entry(VFS, "sriov", "cdi = true")));
    eventually_eq(1, || files(&rig, &["cdi"]).len());
    eventually_eq(false, || {
        kubelet.end("with-cdi");
        kubelet.allocate("with-cdi", VFS, &["0000:3b:02.1"]).unwrap().grant.cdi_devices.is_empty()
    });
    daemon.stop(Signal::SIGTERM);
    rig.config(&sriov(&entry(VFS, "sriov", "")));
    let _next = rig.daemon_with(&["--instance=next"]);
    eventually_eq(0, || rig.run(&["probe", "ready", "--instance=next"]).status);
    expect_refusal(&rig, &[], "error: pod default/with-cdi holds 0000:3b:02.1 of example.com/vf;");
    kubelet.end("with-cdi");
    let outcome = rig.run(&["clean"]);
    assert_eq!((outcome.status, outcome.stdout.contains("devinfo")), (0, false), "{outcome:?}");
}

#[test]
fn a_file_for_multus_goes_though_its_device_went_unseen_and_stays_if_another_wrote_it() {
    let (rig, kubelet, mut daemon) = node_with_pod();
    kubelet.end("pod");
    daemon.stop(Signal::SIGTERM);
    rig.tree.remove_vf(PF, 1);
    let mut daemon = rig.daemon();
    kubelet.expect(VFS, FIRST);
    daemon.stop(Signal::SIGTERM);
    let before = files(&rig, &[MULTUS]);
    assert_eq!(before.len(), 2);
    put(before[0].as_ref(), fs::read(&before[0]).unwrap());
    assert_eq!(rig.run(&["clean"]).status, 0);
    assert_eq!(files(&rig, &[MULTUS]), before[..1]);
}

#[test]
fn a_file_that_cannot_be_removed_is_named_and_the_records_stay() {
    let (rig, kubelet, mut daemon) = node_with_pod();
    kubelet.end("pod");
    daemon.stop(Signal::SIGTERM);
    let outcome = with_mount(&rig, "-o ro", MULTUS, &["clean"]).output().unwrap();
    let stderr = String::from_utf8(outcome.stderr).unwrap();
    assert_eq!(outcome.status.code(), Some(1));
    assert!(
        stderr.contains("cannot remove") && stderr.contains("-device.json: Read-only"),
        "{stderr}"
    );
    assert_eq!(rig.run(&["clean"]).status, 0);
    assert_eq!(files(&rig, &[MULTUS]), [""; 0]);
}

/// Returns a command for which one of the rig's directories is a mount point.
fn with_mount(rig: &Rig, options: &str, dir: &str, args: &[&str]) -> Command {
    let (inner, mut command) = (rig.command(args), Command::new("unshare"));
    let script = format!("mount --bind {options} \"$0\" \"$0\" && exec \"$@\"");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(rig.path(dir));
    command.arg(inner.get_program()).args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

#[test]
fn with_wait_it_answers_probes_until_the_node_is_clean_and_then_stays() {
    let (rig, kubelet, mut daemon) = node_with_pod();
    let mut cleaner = Daemon::start(with_mount(&rig, "", "state/default", &["clean", "--wait"]));
    let probe = |what: &str| rig.run(&["probe", what, "--timeout=200ms"]);
    eventually_eq(true, || probe("ready").stderr.contains("not ready: a daemon of instance"));
    assert_eq!(rig.json(&["status"])["resources"][0]["name"], VFS);
    daemon.stop(Signal::SIGTERM);
    eventually_eq(true, || probe("ready").stderr.contains("not ready: pod default/pod holds"));
    assert_eq!(rig.run(&["probe", "live"]).status, 0);
    let dead = files(&rig, &["run"])[0].replace(".clean.sock", "0.clean.sock");
    drop(UnixListener::bind(dead).unwrap());

    kubelet.end("pod");
    eventually_eq("ready: the node is clean\n", || probe("ready").stdout);
    assert_eq!((files(&rig, &["state"]).len(), files(&rig, &["run"]).len()), (0, 1));
    assert!(rig.path("state/default").is_dir() && cleaner.process().is_alive());
    assert!(cleaner.stop(Signal::SIGTERM).success());
    assert_eq!((cleaner.log().matches("waiting: ").count(), files(&rig, &["run"]).len()), (2, 0));
}

#[test]
fn with_wait_it_fails_if_it_is_stopped_before_the_node_is_clean() {
    let (rig, _kubelet, _daemon) = node_with_pod();
    let mut cleaner = Daemon::start(rig.command(&["clean", "--wait"]));
    eventually_eq(true, || cleaner.log().contains("waiting: "));
    assert_eq!(cleaner.stop(Signal::SIGTERM).code(), Some(1));
}
