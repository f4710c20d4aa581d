//! This target fuzzes the kubelet's checkpoint, and checks the device lists that its holds lead to.

#![no_main]

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_inventory::{DeviceAssignment, DeviceListTracker, Entry, Holds, KubeletRecords};
use devplug_node::Layout;
use devplug_sdk::{Device, DeviceId, Edits, Node, ResourceEdits};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let nowhere = PathBuf::from("/nonexistent");
    let layout = Layout {
        instance: "default".parse().unwrap(),
        plugin_dir: nowhere.clone(),
        kubelet_root: nowhere.clone(),
        state_dir: nowhere.clone(),
        cdi_dir: nowhere.clone(),
        files_root: nowhere.clone(),
        container_log_dir: nowhere.clone(),
        dev_root: nowhere,
    };
    let grants = devplug_host_files::fuzzing::read_checkpoint(input, &layout);
    let recorded = BTreeSet::from_iter(grants.iter().map(|(held, _)| held.clone()));
    let (mut holds, now) = (Holds::default(), Instant::now());
    holds.observe(&KubeletRecords { recorded: Some(recorded), ..KubeletRecords::default() }, now);

    let replicas = 1 + u32::from(input.len().is_multiple_of(2)) * 11;
    let entries: Arc<[Entry]> =
        [Entry { replicas, ..Entry::new("a.com/b".parse().unwrap()) }].into();
    let edits = |name: &str| {
        let node = Node::new(format!("/dev/{name}0").parse().unwrap());
        let nodes = vec![Node { alias: Some(DeviceId::fit(&format!("{name}-n"))), ..node }];
        (DeviceId::fit(name), Ok(Edits { nodes, ..Edits::default() }))
    };
    let answer = ResourceEdits { devices: ["x", "y"].map(edits).into(), ..Default::default() };
    let devices = answer.devices.keys().cloned().map(Device::new).collect();
    let offers = DeviceAssignment::new(&entries, devices, &holds, &BTreeSet::new())
        .complete(vec![Ok(devplug_sdk::ExtendedEdits::new(answer))]);
    let mut tracker = DeviceListTracker::new(entries, Duration::ZERO);
    grants
        .into_iter()
        .for_each(|(held, grant)| tracker.record_observed_grant(held, grant, &offers));

    // The kubelet can crash if a held ID is not listed, and counts one that is listed twice.
    let resource = tracker.resolve(&offers, &holds, now).resources.remove(0);
    let listed = BTreeSet::from_iter(resource.slots.ids().map(|id| id.to_string()));
    assert_eq!(listed.len(), resource.slots.len());
    let mut ours = holds.iter().filter(|(key, _)| *key == resource.resource_key());
    assert!(ours.all(|(_, slot)| listed.contains(slot.as_str())));
});
