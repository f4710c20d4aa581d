//! This target fuzzes the properties of devices, as they come in uevents, in sysfs's `uevent` files
//! and in udev's database.
//!
//! An input is paragraphs of `KEY=value` lines, because libudev, and not devplugd, splits the
//! kernel's datagrams.

#![no_main]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use devplug_fuzz::{file, scratch};
use devplug_sdk::wire::Reply;
use devplug_sdk::{
    Backend, Device, DeviceId, EditsRequest, Event, Host, PciAddress, ScanRequest, Setup, Snapshot,
};
use devplug_udev::Udev;

/// The subsystem and directory of each device file. The first two are on one piece of hardware.
const NODES: [(&str, &str); 3] =
    [("tty", "platform/uart/tty0"), ("tty", "platform/uart/tty1"), ("misc", "virtual/fuse")];

static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let link = |name: &str, target: &str| {
        let link = scratch(&format!("sys/{name}"));
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(scratch(&format!("sys/{target}")), link).unwrap();
    };
    link("devices/platform/uart/subsystem", "bus/platform");
    for (minor, (subsystem, dir)) in NODES.iter().enumerate() {
        link(&format!("devices/{dir}/subsystem"), &format!("class/{subsystem}"));
        link(&format!("dev/char/4:{minor}"), &format!("devices/{dir}"));
    }
    Setup {
        options: [("database".into(), scratch("udev").to_str().unwrap().into())].into(),
        sysfs_root: scratch("sys"),
        dev_root: scratch("dev"),
        host_root: scratch(""),
        timeout: Duration::from_secs(1),
    }
});

struct Silent;

impl Host for Silent {
    fn wake(&self) {}
    fn warn(&self, _: &str) {}
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let lines = Vec::from_iter(input.split(|byte| *byte == b'\n'));
    let paragraphs = lines.split(|line| line.is_empty()).map(|lines| lines.join(&b'\n'));
    let paragraphs: Vec<Vec<u8>> = paragraphs.collect();
    follow_recovery(&paragraphs);
    for group in [None, Some("tty")] {
        scan_nodes(&paragraphs, group);
    }
});

/// Checks that the faults do not depend on how the events are divided between scans.
fn follow_recovery(paragraphs: &[Vec<u8>]) {
    let event = |paragraph: &Vec<u8>| {
        let text = String::from_utf8_lossy(paragraph);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Event::Uevent(BTreeMap::from_iter(pairs.map(|(key, value)| (key.into(), value.into()))))
    };
    let device = |address: &str| {
        let path: [PciAddress; 2] = ["40:00.0", address].map(|hop| hop.parse().unwrap());
        let mut device = Device::new(path[1].into());
        device.locality.pci_path = path.into();
        device
    };
    let pf = device("41:00.0");
    let devices = [Device { parent: Some(pf.id.clone()), ..device("41:10.0") }, pf];
    let events = Vec::from_iter(paragraphs.iter().map(event));
    let faults = |per_scan: usize| {
        events.chunks(per_scan).fold(Vec::new(), |faults, events| {
            let request = ScanRequest { events: events.into(), faults, ..Default::default() };
            let mut snapshot = Snapshot { devices: devices.to_vec(), ..Default::default() };
            devplug_sriov::fuzzing::follow_recovery(&request, &mut snapshot);
            snapshot.raise
        })
    };
    assert_eq!(faults(1), faults(usize::MAX));
}

/// Scans a tree in which each paragraph is both a device's `uevent` file and its record in udev's
/// database.
fn scan_nodes(paragraphs: &[Vec<u8>], group: Option<&str>) {
    let mut setup = SETUP.clone();
    for ((minor, (_, dir)), text) in NODES.iter().enumerate().zip(paragraphs.iter().cycle()) {
        file(&format!("sys/devices/{dir}/uevent"), text);
        file(&format!("udev/c4:{minor}"), text);
    }
    setup.options.extend(group.map(|subsystem| ("group".into(), subsystem.into())));
    let mut udev = Udev::open(setup, Arc::new(Silent)).unwrap();
    let snapshot = udev.scan(ScanRequest::default()).unwrap();
    let devices: Vec<DeviceId> = snapshot.devices.iter().map(|device| device.id.clone()).collect();
    let resource = "a.com/b".parse().unwrap();
    let edits = udev.edits(EditsRequest { resource, options: [].into(), cdi: false, devices });
    // The daemon must accept all that the backend reports.
    for reply in [Reply::Snapshot(snapshot), Reply::Edits(edits.unwrap())] {
        assert_eq!(Reply::decode(&reply.clone().encode()).unwrap(), reply);
    }
}
