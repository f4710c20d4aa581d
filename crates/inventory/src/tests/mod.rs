//! These tests follow the whole path from a scan to a device list. This module has their shared
//! fixtures.

mod adoption;
mod assignment;
mod changes;
mod grants;
mod hardware;
mod lifetime;
mod near_placement;

use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_sdk::*;

use crate::*;

const FORGET_AFTER: Duration = Duration::from_secs(30);

fn device(id: &str, driver: &str) -> Device {
    let mut device = Device::new(id.parse().unwrap());
    device.set("driver", driver);
    device
}

fn selector(driver: &str) -> Option<Selector> {
    let patterns = vec![Pattern::parse(Kind::String, driver).unwrap()];
    Some(Selector(vec![vec![Condition { attribute: "driver".into(), patterns }]]))
}

fn entry(name: &str, driver: &str, replicas: u32) -> Entry {
    let name = format!("a.com/{name}").parse().unwrap();
    Entry { matches: selector(driver), replicas, ..Entry::new(name) }
}

fn held(resource: &str, slot: &str) -> HeldSlot {
    (format!("a.com/{resource}").parse::<ResourceName>().unwrap().into(), slot.into())
}

fn slots(ids: &[&str]) -> Vec<SlotId> {
    ids.iter().map(|id| SlotId::from(*id)).collect()
}

/// This fixture runs one backend's scans through the inventory, with a clock that the test
/// advances.
struct Fixture {
    entries: Arc<[Entry]>,
    tracker: DeviceListTracker,
    holds: Holds,
    now: Instant,
    edits: fn(&DeviceId) -> Result<Edits, String>,
    offers: Offers,
}

impl Fixture {
    fn new(entries: &[Entry]) -> Self {
        let entries: Arc<[Entry]> = entries.into();
        Self {
            offers: DeviceAssignment::new(&entries, vec![], &Holds::default(), &[].into())
                .complete(vec![]),
            tracker: DeviceListTracker::new(entries.clone(), FORGET_AFTER),
            entries,
            holds: Holds::default(),
            now: Instant::now(),
            edits: |_| Ok(Edits::default()),
        }
    }

    fn scan(&mut self, devices: &[Device]) -> Listing {
        let assignment = DeviceAssignment::new(
            &self.entries,
            devices.to_vec(),
            &self.holds,
            &self.offers.served,
        );
        self.offers = self.complete(assignment);
        self.resolve()
    }

    fn complete(&self, assignment: DeviceAssignment) -> Offers {
        let answers = assignment.requests().into_iter().map(|request| {
            let devices =
                request.request.devices.iter().map(|id| (id.clone(), (self.edits)(id))).collect();
            Ok(devplug_sdk::ExtendedEdits::new(ResourceEdits { devices, ..Default::default() }))
        });
        assignment.complete(answers.collect())
    }

    fn resolve(&mut self) -> Listing {
        self.tracker.resolve(&self.offers, &self.holds, self.now)
    }

    /// Makes PodResources and the prepared ResourceClaims show exactly these slots.
    fn pods_hold(&mut self, running: &[HeldSlot]) {
        let (granted, claimed) =
            running.iter().cloned().partition(|held| held.0.via == Via::Plugin);
        self.holds.set_claimed(claimed, Default::default());
        let running = Some(granted);
        self.holds.observe(&KubeletRecords { running, ..Default::default() }, self.now);
    }
}

/// Formats a listing as in `x: a b!; y:`, where `!` marks an unhealthy slot.
fn show(listing: &Listing) -> String {
    let resources = listing.resources.iter().map(|resource| {
        let slots = resource.slots.iter().map(|(id, slot)| {
            format!(" {id}{}", if slot.health == Health::Healthy { "" } else { "!" })
        });
        format!("{}:{}", &resource.name.as_str()["a.com/".len()..], slots.collect::<String>())
    });
    resources.collect::<Vec<_>>().join("; ")
}
