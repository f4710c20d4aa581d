//! This module remembers which of a backend's slots pods have held since before the boot. The record
//! passes from the boot service to the pod's daemon, which must go on refusing the same containers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_inventory::{
    Awaited, EarlierGrant, HeldSlot, Holds, Offers, Resource, ResourceKey, SlotId, Via,
};
use devplug_node::{AllocationTracker, BOOT_ID, Layout, State, StatePaths, Stored};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::published::Published;

/// A pod that the kubelet has not admitted may have failed or ended. Only a new list makes the kubelet
/// drop it from the checkpoint, so the list is sent again this often.
const REPEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    boot: Option<String>,
    /// The resource's name and the ID of each awaited slot.
    slots: Vec<(String, String)>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
    const NAME: &str = "the slots that are awaited since the boot";
}

/// A slot is awaited from the boot until its device is usable and its pod has been admitted.
#[derive(Debug)]
pub struct AwaitedSlots {
    layout: Arc<Layout>,
    backend: String,
    state: State<Saved>,
    /// This is `Some` while this daemon leads.
    slots: Option<BTreeSet<HeldSlot>>,
    next_repeat: Option<Instant>,
}

impl AwaitedSlots {
    /// Creates the record of `backend`, which is read when this daemon begins to lead.
    pub fn new(layout: Arc<Layout>, backend: &str) -> Self {
        let state = State::new(StatePaths::new(&layout, &format!("{backend}.awaited")));
        Self { layout, backend: backend.to_owned(), state, slots: None, next_repeat: None }
    }

    /// Reads the record when this daemon begins to lead. The first leader of a boot awaits each slot
    /// of the backend's last resources whose pod the kubelet has yet to admit.
    pub async fn follow_leadership(&mut self, is_leader: bool, allocations: &AllocationTracker) {
        self.slots.take_if(|_| !is_leader);
        if !is_leader || self.slots.is_some() {
            return;
        }
        self.state.read().await;
        let Saved { boot, slots } = self.state.get();
        self.slots = Some(if boot.is_some() && *boot == *BOOT_ID {
            let parse = |(name, id): &(String, String)| {
                Some((ResourceKey { name: name.parse().ok()?, via: Via::Plugin }, (**id).into()))
            };
            slots.iter().filter_map(parse).collect()
        } else {
            let (layout, backend) = (Arc::clone(&self.layout), self.backend.clone());
            let read = spawn_blocking(move || Published::read(&layout, &backend));
            let names = read.await.ok().flatten().unwrap_or_default().resources;
            let (holds, holders) =
                (allocations.holds().borrow().clone(), allocations.pod_resources().holders());
            let is_ours =
                |key: &ResourceKey| key.via == Via::Plugin && names.contains(key.name.as_str());
            holds
                .iter()
                .filter(|held| is_ours(&held.0) && !holders.slots.contains_key(held))
                .cloned()
                .collect()
        });
    }

    /// Returns what to list in place of a scan, if a slot is awaited.
    pub fn offers_without_scan(&self) -> Option<Offers> {
        let served = BTreeSet::from_iter(self.slots.iter().flatten().map(|held| held.0.clone()));
        (!served.is_empty()).then(|| Offers::none(served))
    }

    /// Marks the awaited slots in `resources`, and stops awaiting those that need it no longer.
    /// `missing` is the reason for a slot with no device, if the backend has not scanned. Returns
    /// the time at which this should be called again.
    pub fn apply(
        &mut self,
        resources: &mut [Resource],
        missing: Option<&str>,
        holds: &Holds,
        allocations: &AllocationTracker,
    ) -> Option<Instant> {
        let (slots, now) = (self.slots.as_mut()?, Instant::now());
        let upcoming = self.next_repeat.take().filter(|next| now < *next);
        slots.retain(|(resource, id)| holds.contains(resource, id));
        let replies = allocations.recorded();
        for resource in resources {
            let key = resource.resource_key();
            let grants = slots.iter().filter(|held| held.0 == key).map(|held| {
                let reply = replies.get(held).and_then(Option::as_ref);
                let files = reply.iter().flat_map(|reply| &reply.grant.nodes);
                let paths = files.map(|file| file.host_path.as_str()).collect();
                EarlierGrant { id: &held.1, paths, numa_node: reply.and_then(|one| one.numa_node) }
            });
            resource.await_slots(&Vec::from_iter(grants), missing);
            resource.awaited.retain(|id, state| {
                let held = (key.clone(), id.clone());
                !(*state == Awaited::Usable && holds.is_admitted(&held) && slots.remove(&held))
            });
            let is_in_doubt = |(id, state): (&SlotId, &Awaited)| {
                *state != Awaited::Usable && !holds.is_admitted(&(key.clone(), id.clone()))
            };
            if resource.awaited.iter().any(is_in_doubt) {
                self.next_repeat = upcoming.or(Some(now + REPEAT_INTERVAL));
                resource.repeat = resource.repeat.max(self.next_repeat);
            }
        }
        self.next_repeat
    }

    /// Saves the record for the next leader.
    pub async fn save(&mut self) {
        let Some(slots) = &self.slots else { return };
        let slots = slots.iter().map(|(key, id)| (key.name.to_string(), id.to_string())).collect();
        self.state.set(Saved { boot: BOOT_ID.clone(), slots }).await;
    }
}
