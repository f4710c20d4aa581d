//! These tests check that a disk which is full, read-only or hung hurts only what needs it.

use super::*;

const SICK: [bool; 4] = [false, true, true, true];

fn gpu_node() -> (Rig, FakeNvml, Kubelet, Daemon) {
    let rig = rig();
    let nvml = rig.gpus(Gpus::BridgedPairs);
    rig.config(&format!("{NVIDIA}{QUICK}"));
    rig.faults(&[]);
    let (kubelet, daemon) = (rig.kubelet(), start(&rig));
    kubelet.expect(GPUS, &nvidia::list(&[true; 4]));
    daemon.await_scans("nvidia");
    (rig, nvml, kubelet, daemon)
}

/// Gives the first card a fault, and cordons the second.
#[track_caller]
fn fault_and_cordon(rig: &Rig, nvml: &FakeNvml, kubelet: &Kubelet) {
    nvml.xid(0, 79);
    kubelet.expect(GPUS, &nvidia::list(&SICK));
    text(rig, &["cordon", &FakeNvml::uuid(1), "--reason=x"]);
}

/// Waits until the daemon has registered for the `nth` time, and then expects a list that lasts.
#[track_caller]
fn expect_turn(kubelet: &Kubelet, daemon: &Daemon, nth: usize, healthy: [bool; 4]) {
    daemon.expect_count("registered with the kubelet", nth);
    daemon.await_scans("nvidia");
    kubelet.expect(GPUS, &nvidia::list(&healthy));
}

#[test]
fn faults_and_cordons_outlast_a_handover_while_the_state_directory_cannot_be_written() {
    for fault in ["full", "read-only", "hung"] {
        let (rig, nvml, kubelet, mut old) = gpu_node();
        rig.faults(&[(fault, "state")]);
        fault_and_cordon(&rig, &nvml, &kubelet);
        let new = rig.daemon();
        expect_turn(&kubelet, &new, 1, [false, false, true, true]);
        old.kill();
        rig.faults(&[]);
        for (file, word) in [("nvidia", "XID 79"), ("device.cordons", "GPU-")] {
            let saved = || fs::read_to_string(rig.path(format!("state/default/{file}.json")));
            eventually_eq(true, || saved().is_ok_and(|text| text.contains(word)));
        }
    }
}

#[test]
fn they_outlast_a_restart_when_the_one_disk_of_the_node_is_full() {
    let (rig, nvml, mut kubelet, mut daemon) = gpu_node();
    rig.faults(&[("full", "")]);
    fault_and_cordon(&rig, &nvml, &kubelet);
    daemon.await_scans("nvidia");
    restart(&rig, &mut kubelet, &mut daemon);
    expect_turn(&kubelet, &daemon, 1, [false, false, true, true]);
}

#[test]
fn they_outlast_the_loss_of_the_state_directory() {
    let (rig, nvml, mut kubelet, mut daemon) = gpu_node();
    fault_and_cordon(&rig, &nvml, &kubelet);
    daemon.await_scans("nvidia");
    daemon.kill();
    fs::remove_file(rig.path("state/default/nvidia.json")).unwrap();
    put(&rig.path("state/default/device.cordons.json"), "\0\0\0\0");
    restart(&rig, &mut kubelet, &mut daemon);
    expect_turn(&kubelet, &daemon, 1, [false, false, true, true]);
}

#[test]
fn they_return_when_a_state_directory_that_failed_at_the_start_answers() {
    for fault in ["unreadable", "hung"] {
        let (rig, nvml, mut kubelet, mut daemon) = gpu_node();
        fault_and_cordon(&rig, &nvml, &kubelet);
        daemon.await_scans("nvidia");
        daemon.kill();
        for copy in ["nvidia", "device.cordons"] {
            fs::remove_file(
                rig.path(format!("kubelet/device-plugins/devplugd/default/{copy}.json")),
            )
            .unwrap();
        }
        rig.faults(&[(fault, "state/default/nvidia"), (fault, "state/default/device")]);
        restart(&rig, &mut kubelet, &mut daemon);
        expect_turn(&kubelet, &daemon, 1, [true; 4]);
        text(&rig, &["cordon", &FakeNvml::uuid(2), "--reason=x"]);
        rig.faults(&[]);
        kubelet.expect(GPUS, &nvidia::list(&[false, false, false, true]));
    }
}

#[test]
fn a_fault_that_uncordon_cleared_stays_away_when_the_older_daemon_takes_back_over() {
    let (rig, nvml, kubelet, old) = gpu_node();
    nvml.xid(0, 79);
    kubelet.expect(GPUS, &nvidia::list(&SICK));
    let mut new = rig.daemon();
    expect_turn(&kubelet, &new, 1, SICK);
    // Both daemons see this fault, but only the newer one saves it.
    nvml.xid(1, 79);
    kubelet.expect(GPUS, &nvidia::list(&[false, false, true, true]));
    old.await_scans("nvidia");
    (0..2).for_each(|card| drop(text(&rig, &["uncordon", &FakeNvml::uuid(card)])));
    // Only the older daemon can remember this fault.
    new.process().freeze();
    nvml.xid(2, 79);
    old.await_scans("nvidia");
    new.kill();
    expect_turn(&kubelet, &old, 2, [true, true, false, true]);
}

#[test]
fn a_cordon_is_reported_as_saved_only_once_its_directory_is_synced() {
    let rig = rig_with_vfs("");
    rig.faults(&[]);
    let (_kubelet, daemon) = (rig.kubelet(), start(&rig));
    daemon.await_scans("sriov");
    rig.faults(&[("traced", "state")]);
    assert_eq!(rig.json(&["cordon", FIRST, "--reason=x"])["saved"], true);
    assert_eq!(rig.synced().last().unwrap(), rig.path("state/default").to_str().unwrap());
}

fn vfio_node() -> (Rig, Kubelet, Daemon) {
    let rig = rig_with_vfs("cdi = true");
    BOTH.split(' ').for_each(|vf| rig.tree.bind(vf, Some("vfio-pci")));
    rig.faults(&[]);
    let (kubelet, daemon) = (rig.kubelet(), start(&rig));
    kubelet.expect(VFS, BOTH);
    (rig, kubelet, daemon)
}

#[test]
fn a_cdi_directory_that_cannot_be_written_takes_out_only_devices_whose_entries_are_not_there() {
    for fault in ["full", "read-only"] {
        let (rig, mut kubelet, mut daemon) = vfio_node();
        let grant = kubelet.allocate("pod", VFS, &[FIRST]).unwrap().grant;
        rig.faults(&[(fault, "cdi")]);
        rig.tree.group(SECOND, 7);
        let third = rig.tree.vf(PF, 2, Some("vfio-pci"));
        for _ in 0..2 {
            eventually_eq(3, || kubelet.seen(VFS).devices.len());
            daemon.await_scans("sriov");
            assert_eq!(kubelet.seen(VFS).summary(), format!("{FIRST} {SECOND}! {third}!"));
            assert_eq!(host_files(&rig, &grant), ["/dev/vfio/vfio", "/dev/vfio/100"]);
            restart(&rig, &mut kubelet, &mut daemon);
        }
        let outdated = cdi::resolve(&rig, &format!("example.com/net-pci={SECOND}"));
        assert_eq!(outdated.is_some(), fault == "read-only");
        rig.faults(&[]);
        kubelet.expect(VFS, &format!("{BOTH} {third}"));
    }
}

#[test]
fn a_hung_directory_does_not_freeze_the_lists() {
    for dir in ["cdi", "state", "host"] {
        let (rig, kubelet, _daemon) = vfio_node();
        rig.faults(&[("hung", dir)]);
        // A new name must be saved, and a new device needs files.
        let new = entry("a.com/new", "sriov", "match.vf_index = 2\ncdi = true");
        rig.config(&sriov(&(new + &entry(VFS, "sriov", "cdi = true"))));
        eventually_eq(true, || kubelet.seen("a.com/new").listed);
        let third = rig.tree.vf(PF, 2, Some("vfio-pci"));
        kubelet.expect("a.com/new", &format!("{third}{}", if dir == "cdi" { "!" } else { "" }));
        kubelet.expect(VFS, BOTH);
        rig.tree.carrier(PF, "ens1f0", false);
        kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
        rig.faults(&[]);
        rig.tree.carrier(PF, "ens1f0", true);
        kubelet.expect("a.com/new", &third);
    }
}
