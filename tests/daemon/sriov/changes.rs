//! These tests change a made-up tree, and send the backend the events that the kernel would. What it
//! then reports must add up to what a new backend finds in a scan of all devices.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use devplug_sdk::wire::{Answerer, Reply, Request, ScanReply, answerer};
use devplug_sdk::{
    ChangesRequest, Device, DeviceId, Edits, EditsRequest, Event, Fault, Host, Notes, ScanRequest,
    Setup,
};
use devplug_testkit::{Rig, eventually_eq, put};

use crate::rig;

const PFS: [&str; 3] = ["0000:3b:00.0", "0000:5e:00.0", "0000:af:00.0"];

struct Quiet;

impl Host for Quiet {
    fn wake(&self) {}
    fn warn(&self, _: &str) {}
}

/// This is what the daemon knows from a backend's replies.
#[derive(Debug, Clone, Default, PartialEq)]
struct Known {
    devices: Vec<Device>,
    edits: BTreeMap<DeviceId, Result<Edits, String>>,
    faults: Vec<Fault>,
    notes: Notes,
}

fn open(rig: &Rig) -> Answerer {
    let mut backend = answerer::<devplug_sriov::Sriov>(Arc::new(Quiet));
    let setup =
        Setup { sysfs_root: rig.path("sys"), dev_root: rig.path("dev"), ..Setup::default() };
    assert_eq!(Reply::decode(&backend(&Request::Open(setup).encode())).unwrap(), Reply::Opened);
    backend
}

impl Known {
    /// Scans, and takes in the reply. Returns the number of its devices if it has only changes.
    fn scan(&mut self, backend: &mut Answerer, events: Vec<Event>, full: bool) -> Option<usize> {
        let request =
            ScanRequest { events, full, faults: self.faults.clone(), notes: self.notes.clone() };
        let needed = self.faults.iter().map(|fault| fault.device.clone()).collect();
        let request = if full {
            Request::Scan(request).encode()
        } else {
            ChangesRequest::new(request, needed).encode()
        };
        let ScanReply { snapshot, removed, .. } =
            ScanReply::decode(&backend(&request)).unwrap().unwrap();
        self.faults.retain(|fault| !snapshot.clear.contains(fault));
        self.faults.extend(snapshot.raise);
        self.notes = snapshot.notes;

        let stays = |id: &DeviceId| removed.as_ref().is_some_and(|removed| !removed.contains(id));
        self.devices.retain(|device| stays(&device.id));
        self.edits.retain(|id, _| stays(id));
        let mut next = removed.is_none().then_some(0);
        for device in &snapshot.devices {
            let known = self.devices.iter().position(|known| known.id == device.id);
            let place = known.or(next).unwrap();
            self.devices.splice(place..place + usize::from(known.is_some()), [device.clone()]);
            next = Some(place + 1);
        }
        let request = EditsRequest {
            resource: "a.com/vf".parse().unwrap(),
            options: [("rdma".to_owned(), true.into())].into(),
            cdi: false,
            devices: snapshot.devices.iter().map(|device| device.id.clone()).collect(),
        };
        let Ok(Reply::Edits(edits)) = Reply::decode(&backend(&Request::Edits(request).encode()))
        else {
            panic!()
        };
        self.edits.extend(edits.devices);
        removed.map(|_| snapshot.devices.len())
    }
}

fn uevent(address: &str, action: &str, more: &[(&str, &str)]) -> Event {
    let path = format!("/devices/pci{}/{address}", &address[..7]);
    let keys = [("ACTION", action), ("DEVPATH", &path), ("PCI_SLOT_NAME", address)];
    Event::Uevent(
        keys.iter().chain(more).map(|(key, value)| (key.to_string(), value.to_string())).collect(),
    )
}

fn add_interface(rig: &Rig, address: &str, name: &str) -> Event {
    let dir = rig.tree.interface(&fs::canonicalize(rig.tree.pci_dir(address)).unwrap(), name);
    fs::create_dir_all(rig.path("sys/class/net")).unwrap();
    symlink(dir, rig.path("sys/class/net").join(name)).unwrap();
    Event::Link(name.to_owned())
}

fn interface_of(rig: &Rig, address: &str) -> Option<(String, PathBuf)> {
    let entry = fs::read_dir(rig.tree.pci_dir(address).join("net")).ok()?.next()?.unwrap();
    Some((entry.file_name().into_string().unwrap(), entry.path()))
}

fn remove_interface(rig: &Rig, address: &str) -> Option<Event> {
    let (name, dir) = interface_of(rig, address)?;
    fs::remove_dir_all(dir).unwrap();
    fs::remove_file(rig.path("sys/class/net").join(&name)).unwrap();
    Some(Event::Link(name))
}

fn node(vfs: u32) -> Rig {
    let rig = rig();
    for (number, pf) in PFS.iter().enumerate() {
        rig.tree.pf(pf, "unnamed", 0);
        fs::remove_dir_all(rig.tree.pci_dir(pf).join("net/unnamed")).unwrap();
        add_interface(&rig, pf, &format!("pf{number}"));
        (0..vfs).for_each(|index| drop(rig.tree.vf(pf, index, Some("iavf"))));
    }
    rig
}

/// Makes one random change, and returns its events.
fn change(rig: &Rig, rng: &mut fastrand::Rng) -> Vec<Event> {
    let (tree, card, index) = (&rig.tree, rng.usize(..PFS.len()), rng.u32(..4));
    let (pf, name) = (PFS[card], format!("eth{}", rng.u32(..)));
    let vf = format!("{}:02.{index}", &pf[..7]);
    let driver = [Some("iavf"), Some("vfio-pci"), None][rng.usize(..3)];
    if !tree.pci_dir(&vf).exists() {
        return vec![uevent(&tree.vf(pf, index, driver), "add", &[])];
    }
    match rng.u8(..12) {
        0 => {
            let gone = remove_interface(rig, &vf);
            tree.bind(&vf, None);
            fs::remove_file(tree.pci_dir(&vf).join("iommu_group/devices").join(&vf)).unwrap();
            tree.remove_vf(pf, index);
            gone.into_iter().chain([uevent(&vf, "remove", &[])]).collect()
        }
        1..=3 => {
            tree.bind(&vf, driver);
            vec![uevent(&vf, if driver.is_some() { "bind" } else { "unbind" }, &[])]
        }
        4 => Vec::from_iter(remove_interface(rig, &vf)),
        // The interface is renamed and then moved into a pod, so only its new name is announced.
        5 => Vec::from_iter(remove_interface(rig, &vf).map(|_| Event::Link(name))),
        6 | 7 => {
            remove_interface(rig, &vf);
            vec![add_interface(rig, &vf, &name)]
        }
        8 => Vec::from_iter(interface_of(rig, &vf).map(|(name, dir)| {
            put(&dir.join("upper_vlan7"), "");
            Event::Link(name)
        })),
        9 => {
            tree.carrier(pf, &format!("pf{card}"), rng.bool());
            vec![Event::Link(format!("pf{card}"))]
        }
        10 => {
            let state = ["BEGIN_RECOVERY", "SUCCESSFUL_RECOVERY"][rng.usize(..2)];
            vec![uevent(if rng.bool() { pf } else { &vf }, "change", &[("ERROR_EVENT", state)])]
        }
        _ if rng.bool() => {
            tree.group(&vf, 7);
            vec![uevent(&vf, "bind", &[])]
        }
        _ if tree.pci_dir(&vf).join("infiniband").exists() => Vec::new(),
        _ => {
            tree.rdma(&tree.pci_dir(&vf), rng.u32(..), "0xffff");
            vec![uevent(&vf, "add", &[])]
        }
    }
}

#[test]
fn changes_add_up_to_a_scan_of_all() {
    let mut scans_of_changes = 0;
    for seed in 0..8 {
        let (rig, mut rng) = (node(3), fastrand::Rng::with_seed(seed));
        let (mut backend, mut known) = (open(&rig), Known::default());
        known.scan(&mut backend, Vec::new(), true);
        for step in 0..50 {
            let events = Vec::from_iter((0..rng.usize(1..4)).flat_map(|_| change(&rig, &mut rng)));
            let mut expected = known.clone();
            expected.scan(&mut open(&rig), events.clone(), true);
            scans_of_changes += known.scan(&mut backend, events.clone(), false).iter().count();
            assert_eq!(known, expected, "seed {seed}, step {step}: {events:?}");
        }
    }
    assert!(scans_of_changes > 100, "{scans_of_changes}");
}

#[test]
fn an_event_costs_its_vf_and_pf_unless_it_concerns_more() {
    let (rig, vf) = (node(20), "0000:5e:02.3");
    let (mut backend, mut known) = (open(&rig), Known::default());
    known.scan(&mut backend, Vec::new(), true);
    for (event, devices) in [
        (uevent(vf, "bind", &[]), Some(2)),
        (add_interface(&rig, vf, "vf3"), Some(2)),
        (Event::Link("pf1".into()), Some(21)),
        (Event::Link("gone".into()), Some(0)),
        (uevent("0000:00:1f.0", "add", &[]), None),
        (Event::Uevent([("DEVPATH".into(), "/devices/virtual/misc/tun".into())].into()), None),
        (Event::Routes, None),
    ] {
        // A query that is late on a busy machine makes the next scan read all devices.
        eventually_eq(devices, || known.scan(&mut backend, vec![event.clone()], false));
    }
}
