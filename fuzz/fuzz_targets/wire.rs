//! This target fuzzes the messages between the daemon and a worker, and the daemon's handling of a
//! snapshot and its edits.

#![no_main]

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use devplug_inventory::{Condition, DeviceAssignment, Entry, Grant, Pattern, Selector};
use devplug_sdk::wire::{ExtendedDescription, Reply, Request, ScanReply};
use devplug_sdk::{Changes, Device, DeviceId, ExtendedEdits, Health, Kind, ResourceEdits};

/// The bytes that separate the messages of one input.
const SEPARATOR: &[u8] = b"\n--\n";

static ENTRIES: LazyLock<[Entry; 3]> = LazyLock::new(|| {
    let entry = |name: &str| Entry::new(name.parse().unwrap());
    let selector = |attribute: &str, kind: Kind, text: &str| {
        let patterns = vec![Pattern::parse(kind, text).unwrap()];
        Some(Selector(vec![vec![Condition { attribute: attribute.into(), patterns }]]))
    };
    [
        Entry { exclude: selector("b", Kind::Caseless, "x*"), ..entry("a.com/{a}") },
        Entry { matches: selector("b", Kind::Version, ">=8.6"), ..entry("a.com/new") },
        Entry { devices_env: Some("A".into()), ignore: vec!["c".into()], ..entry("a.com/rest") },
    ]
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let at = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
    let (first, second) =
        at.map_or((input, &[][..]), |at| (&input[..at], &input[at + SEPARATOR.len()..]));
    if let Ok(request) = Request::decode(first) {
        assert_eq!(Request::decode(&request.clone().encode()).unwrap(), request);
    }
    if let Ok(Some(description)) = ExtendedDescription::decode(first) {
        let bytes = description.clone().encode();
        assert_eq!(ExtendedDescription::decode(&bytes).unwrap(), Some(description));
    }
    match (reply(first), reply(second)) {
        (Some(Reply::Snapshot(snapshot)), Some(Reply::Edits(edits))) => {
            plan(snapshot.devices, &edits);
        }
        (Some(Reply::Snapshot(snapshot)), _) => plan(snapshot.devices, &ResourceEdits::default()),
        (Some(Reply::Description(description)), _) => {
            description.default_resources.iter().for_each(|default| drop(Entry::try_from(default)));
        }
        _ => {}
    }
});

fn reply(bytes: &[u8]) -> Option<Reply> {
    if let Ok(Some(edits)) = ExtendedEdits::decode(bytes) {
        assert_eq!(ExtendedEdits::decode(&edits.clone().encode()).unwrap(), Some(edits));
    }
    if let Ok(Some(ScanReply { snapshot, removed: Some(removed), .. })) = ScanReply::decode(bytes) {
        let bytes = Changes::new(snapshot.clone(), removed.clone()).encode();
        assert_eq!(
            ScanReply::decode(&bytes).unwrap(),
            Some(ScanReply::new(snapshot, Some(removed)))
        );
    }
    let reply = Reply::decode(bytes).ok()?;
    assert_eq!(Reply::decode(&reply.clone().encode()).unwrap(), reply);
    Some(reply)
}

fn plan(devices: Vec<Device>, edits: &ResourceEdits) {
    devplug_fuzz::check_matching(&*ENTRIES, &devices);
    let count = devices.len();
    let plan = DeviceAssignment::new(&*ENTRIES, devices, &Default::default(), &Default::default());
    let answers = plan.requests().iter().map(|_| Ok(ExtendedEdits::new(edits.clone()))).collect();
    let offers = plan.complete(answers);
    assert_eq!(offers.device_count(), count);

    let mut ids: BTreeSet<&DeviceId> = BTreeSet::new();
    for offer in offers.offered() {
        assert!(ids.insert(&offer.device.id) && offer.device.withheld.is_none(), "{offer:?}");
        // The kubelet may choose any healthy device, and Allocate must then succeed.
        if offer.device.health == Health::Healthy {
            Grant::of([&**offer]).unwrap();
        }
    }
    let _ = Grant::of(offers.offered().map(Arc::as_ref));
}
