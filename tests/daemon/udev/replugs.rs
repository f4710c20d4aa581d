//! These tests cover the notice that a container has a dead file of a replugged device.

use std::time::{Duration, SystemTime};

use devplug_testkit::{Daemon, Kubelet, Signal, eventually, eventually_eq, put};
use serde_json::json;

use super::*;
use crate::operate::{expect_all, text};

const NAME: &str = "a.com/modem";
const ID: &str = "usb-0403-6001-A-if0-ttyUSB";
const LOGGED: &str = "a held device was replugged; restart the container that has it";

fn serve(rest: &str) -> (Rig, PathBuf, Kubelet, Daemon) {
    let rig = rig();
    rig.config(&format!("[backend.udev]\n{QUICK}\n{}", entry(NAME, "udev", rest)));
    let plugged = rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(false, || kubelet.seen(NAME).healthy().is_empty());
    (rig, plugged, kubelet, daemon)
}

fn device(rig: &Rig) -> Value {
    rig.json(&["status"])["resources"][0]["devices"][0].take()
}

/// Admits a pod, and waits until the daemon knows that the pod holds the device.
fn admit(rig: &Rig, kubelet: &Kubelet, pod: &str) {
    kubelet.admit(pod, NAME, 1).unwrap();
    eventually_eq(true, || device(rig)["holders"].to_string().contains(pod));
}

/// Returns the pods that are told to restart.
fn stale(rig: &Rig) -> Vec<String> {
    let holders = device(rig)["replugged"]["holders"].as_array().cloned().unwrap_or_default();
    Vec::from_iter(holders.iter().map(|holder| holder["pod"].as_str().unwrap().to_owned()))
}

/// Makes the kubelet's link for a container that starts now, and waits until the clock for files
/// has moved on.
fn start_container(rig: &Rig, pod: &str, id: &str) {
    let link = rig.path(format!("log/containers/{pod}_default_main-{id}.log"));
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink("/var/log/pods/0.log", &link).unwrap();
    let made = link.symlink_metadata().unwrap().modified().unwrap();
    eventually_eq(true, || {
        put(&rig.path("clock"), "");
        rig.path("clock").metadata().unwrap().modified().unwrap() > made
    });
}

#[test]
fn the_notice_outlasts_the_daemon_and_ends_when_the_container_restarts() {
    for (cdi, tty) in [(false, 1), (false, 0), (true, 1)] {
        let (rig, plugged, kubelet, mut daemon) =
            serve(&format!("match.subsystem = \"tty\"\ncdi = {cdi}"));
        admit(&rig, &kubelet, "pod");
        start_container(&rig, "pod", "0a");
        assert_eq!(device(&rig)["replugged"], Value::Null);

        rig.tree.unplug(&plugged);
        kubelet.expect(NAME, &format!("{ID}!"));
        assert_eq!(device(&rig)["replugged"], Value::Null, "a restart would not help yet");
        rig.tree.plug(adapter(1, Some("A"), tty));
        eventually_eq(["pod"], || stale(&rig));
        kubelet.expect(NAME, ID);
        daemon.expect_log(LOGGED, "device", ID);
        assert_eq!(device(&rig)["replugged"]["path"], format!("/dev/ttyUSB{tty}"));
        let advice = "dead device file; restart the container";
        let summary = "Containers to restart after a replug: default/pod/main";
        expect_all(&text(&rig, &["status"]), &[&format!("{ID} replugged"), advice, summary]);
        expect_all(&text(&rig, &["explain", ID]), &[advice]);
        let sample = format!(
            r#"devplugd_device_holder_replugged{{resource="{NAME}",device="{ID}",holder_namespace="default",holder_pod="pod",holder_container="main"}}"#
        );
        expect_all(&text(&rig, &["metrics"]), &[&format!("{sample} 1")]);

        daemon.stop(Signal::SIGKILL);
        let daemon = rig.daemon();
        daemon.await_scans("udev");
        eventually_eq(["pod"], || stale(&rig));
        start_container(&rig, "pod", "1b");
        assert_eq!(device(&rig)["replugged"], Value::Null);
        expect_all(&text(&rig, &["metrics"]), &[&format!("{sample} 0")]);
    }
}

#[test]
fn only_the_containers_that_started_before_the_replug_are_named() {
    let (rig, plugged, kubelet, _daemon) = serve("match.subsystem = \"tty\"\nreplicas = 3");
    for pod in ["first", "second"] {
        admit(&rig, &kubelet, pod);
        start_container(&rig, pod, "0a");
    }
    rig.tree.unplug(&plugged);
    rig.tree.plug(adapter(2, Some("A"), 1));
    eventually_eq(["first", "second"], || stale(&rig));
    assert_eq!(text(&rig, &["status"]).matches("dead device file").count(), 1);
    admit(&rig, &kubelet, "third");
    start_container(&rig, "first", "1b");
    assert_eq!(stale(&rig), ["second"]);
}

#[test]
fn without_the_kubelets_links_the_notice_lasts_until_the_device_has_another_pod() {
    let (rig, plugged, kubelet, _daemon) = serve("match.subsystem = \"tty\"");
    admit(&rig, &kubelet, "first");
    rig.tree.unplug(&plugged);
    rig.tree.plug(adapter(1, Some("A"), 1));
    eventually_eq(["first"], || stale(&rig));
    kubelet.end("first");
    admit(&rig, &kubelet, "second");
    assert_eq!(device(&rig)["replugged"], Value::Null);
}

#[test]
fn a_file_that_udev_only_touches_is_not_replugged() {
    let (rig, _, kubelet, daemon) = serve("match.subsystem = \"tty\"");
    admit(&rig, &kubelet, "pod");
    start_container(&rig, "pod", "0a");
    let file = std::fs::File::open(rig.path("dev/ttyUSB0")).unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(5)).unwrap();
    daemon.await_scans("udev");
    assert_eq!(device(&rig)["replugged"], Value::Null);
}

#[test]
fn a_new_file_in_a_granted_directory_counts_and_an_optional_file_does_not() {
    let files = r#"["/dev/snd", { path = "/dev/ttyUSB7", optional = true }, "/dev/ttyUSB0"]"#;
    let bundle = format!("[[backend.udev.bundle]]\nname = \"b\"\nfiles = {files}");
    let rig = rig();
    let rule = entry(NAME, "udev", "match.bundle = \"b\"");
    rig.config(&format!("[backend.udev]\n{QUICK}\n{bundle}\n{rule}"));
    rig.tree.plug(adapter(1, Some("A"), 0));
    sound_card(&rig, 3, 0, &[]);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(1, || kubelet.seen(NAME).healthy().len());
    admit(&rig, &kubelet, "pod");
    start_container(&rig, "pod", "0a");

    rig.tree.plug(adapter(2, Some("B"), 7));
    daemon.await_scans("udev");
    assert_eq!(device(&rig)["replugged"], Value::Null);
    sound_card(&rig, 4, 1, &[]);
    let path = eventually("the notice", || {
        Some(device(&rig)["replugged"]["path"].take()).filter(Value::is_string).ok_or(())
    });
    assert_eq!(path, json!("/dev/snd/controlC1"));
}
