//! These tests serve a config that was imported from generic-device-plugin. Each ID here was computed
//! by that plugin's formula: the SHA-1 digest of the copy's number and the paths.

use devplug_testkit::{eventually_eq, put};

use super::*;
use crate::operate::{expect_all, text};

const THEIRS: &str = "\
kind: DaemonSet
spec:
  template:
    spec:
      containers:
      - image: squat/generic-device-plugin:0.1.0
        args:
        - '--device={name: serial, groups: [{paths: [{path: /dev/ttyUSB*}]}, {paths: [{path: /dev/ttyACM*}]}]}'
        - '--device={name: video, groups: [{paths: [{path: /dev/video0}]}]}'
        - '--device={name: fuse, groups: [{count: 10, paths: [{path: /dev/fuse}]}]}'
        - '--device={name: audio, groups: [{count: 10, paths: [{path: /dev/snd}]}]}'
        - '--device={name: ftdi, groups: [{usb: [{vendor: \"0403\", product: \"6001\", serial: C}]}]}'
        - --device
        - |
          name: capture
          groups:
          - paths: [{path: /dev/snd/controlC0}, {path: /dev/snd/pcmC0D0c}]
          - paths:
            - {path: /dev/snd/controlC1, mountPath: /dev/snd/controlC0}
            - {path: /dev/snd/pcmC1D0c, mountPath: /dev/snd/pcmC0D0c}
";
const FUSE: &str = "a68db766f638034740111848aafee2d2dcd6b642";
const CARD_0: &str = "8e312365c4c43caed695c0e3bad2b52cb3dd6fa4";
const CARD_1: &str = "acc9ac2ba3208b26629bdd3bfb41f45e91ea4732";
const SOUND: &str = "42026c45b2108596b87825e145b9f397d1d184d0";
const TTY_0: &str = "244c4eb967dd5fcfdc3d774106a9b1a20992aa12";
const TTY_1: &str = "3ad960f592ac6c2e3cf7bbaa81d0c0c01af40060";
const RAW_USB: &str = "2896e346db9677b8c2aa3f5b25a426ee4efeaa65";

/// Returns a rig with two sound cards, two serial adapters and the imported config.
fn node() -> (Rig, [PathBuf; 2]) {
    let rig = rig();
    put(&rig.path("dev/fuse"), "");
    (0..2).for_each(|number| drop(sound_card(&rig, 3 + number, number, &["D0c"])));
    let adapters =
        [rig.tree.plug(adapter(1, Some("A"), 0)), rig.tree.plug(adapter(2, Some("B"), 1))];
    put(&rig.path("theirs"), THEIRS);
    let outcome = rig.run(&["import", "generic", rig.path("theirs").to_str().unwrap()]);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    rig.config(&outcome.stdout.replacen('\n', &format!("\n{QUICK}\n"), 1));
    (rig, adapters)
}

#[test]
fn the_ids_and_replies_are_those_of_the_other_plugin() {
    let (rig, _) = node();
    rig.tree.plug(adapter(3, Some("C"), 2));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("squat.ai/video", "");
    for (name, count, id, expected) in [
        ("fuse", 10, FUSE, "/dev/fuse:/dev/fuse:rwm"),
        ("audio", 10, SOUND, "/dev/snd:/dev/snd:rwm"),
        ("serial", 3, TTY_1, "/dev/ttyUSB1:/dev/ttyUSB1:rwm"),
        ("ftdi", 1, RAW_USB, "/dev/bus/usb/001/004:/dev/bus/usb/001/004:rw"),
        (
            "capture",
            2,
            CARD_0,
            "/dev/snd/controlC0:/dev/snd/controlC0:rwm /dev/snd/pcmC0D0c:/dev/snd/pcmC0D0c:rwm",
        ),
        (
            "capture",
            2,
            CARD_1,
            "/dev/snd/controlC1:/dev/snd/controlC0:rwm /dev/snd/pcmC1D0c:/dev/snd/pcmC0D0c:rwm",
        ),
    ] {
        let resource = format!("squat.ai/{name}");
        eventually_eq(count, || kubelet.seen(&resource).healthy().len());
        let grant = kubelet.allocate(id, &resource, &[id]).unwrap().grant;
        assert_eq!((files(&rig, &grant).join(" ").as_str(), grant.env.len()), (expected, 0));
    }
}

#[test]
fn a_pod_that_runs_across_the_swap_keeps_its_device_to_itself() {
    let (rig, adapters) = node();
    let kubelet = rig.kubelet();
    for (name, id, paths) in [
        ("serial", TTY_0, &["/dev/ttyUSB0"][..]),
        ("fuse", FUSE, &["/dev/fuse"]),
        ("audio", SOUND, &["/dev/snd"]),
        ("capture", CARD_0, &["/dev/snd/controlC0", "/dev/snd/pcmC0D0c"]),
    ] {
        kubelet.admit_elsewhere(name, &format!("squat.ai/{name}"), id, paths);
    }
    let daemon = rig.daemon();
    for (name, id, count) in
        [("serial", TTY_0, 2), ("fuse", FUSE, 10), ("audio", SOUND, 10), ("capture", CARD_0, 2)]
    {
        let healthy = || kubelet.seen(&format!("squat.ai/{name}")).healthy();
        eventually_eq((count, true), || (healthy().len(), healthy().contains(&id.to_owned())));
    }
    assert_eq!(kubelet.admit("card", "squat.ai/capture", 1).unwrap().ids, [CARD_1]);
    let second = kubelet.admit("second", "squat.ai/serial", 1).unwrap();
    assert_eq!(host_files(&rig, &second.grant), ["/dev/ttyUSB1"]);
    assert!(kubelet.admit("third", "squat.ai/serial", 1).is_err());

    // Under a new name the held adapter would have a new ID, by which another pod could get it.
    rig.tree.unplug(&adapters[0]);
    rig.tree.plug(adapter(1, Some("A"), 5));
    daemon.await_scans("udev");
    eventually_eq(2, || kubelet.seen("squat.ai/serial").healthy().len());
    assert!(kubelet.admit("third", "squat.ai/serial", 1).is_err());
}

#[test]
fn a_pod_that_the_other_plugin_admitted_must_be_replaced_if_its_device_is_renumbered() {
    for (tty, summary) in [
        (0, "Containers to restart after a replug: default/old/main"),
        (5, "Pods to delete after a replug: default/old"),
    ] {
        let (rig, adapters) = node();
        let kubelet = rig.kubelet();
        kubelet.admit_elsewhere("old", "squat.ai/serial", TTY_0, &["/dev/ttyUSB0"]);
        let daemon = rig.daemon();
        eventually_eq(2, || kubelet.seen("squat.ai/serial").healthy().len());
        eventually_eq(true, || text(&rig, &["status"]).contains("default/old"));
        daemon.await_scans("udev");
        rig.tree.unplug(&adapters[0]);
        rig.tree.plug(adapter(1, Some("A"), tty));
        eventually_eq(true, || text(&rig, &["status"]).contains(summary));
        let advice = if tty == 0 { "restart the container" } else { "delete the pod" };
        daemon.expect_log(
            &format!("a held device was replugged; {advice} that has it"),
            "device",
            TTY_0,
        );
        expect_all(&text(&rig, &["explain", TTY_0]), &[advice]);
    }
}
