//! Chooses among the free slots of a resource.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use devplug_sdk::Health;

use crate::{Resource, SlotId};

/// Compared field by field; the least is chosen next.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    /// Two replicas of one device give a container only one device.
    chosen: usize,
    in_use: usize,
    rank: usize,
    free: Vec<&'a SlotId>,
}

impl Resource {
    /// Up to `size` slots that start with `must_include`. Replicas spread over different devices,
    /// the least used first. It never fails: the kubelet fills up a short answer.
    pub fn prefer(
        &self,
        available: &[SlotId],
        must_include: &[SlotId],
        size: usize,
    ) -> Vec<SlotId> {
        let required: BTreeSet<&SlotId> = must_include.iter().collect();
        let mut devices: BTreeMap<&str, Candidate> = BTreeMap::new();
        for id in available.iter().chain(must_include).collect::<BTreeSet<_>>().into_iter().rev() {
            let healthy = self.slots.get(id).filter(|slot| slot.health == Health::Healthy);
            let Some(offer) = healthy.and_then(|slot| slot.offer.as_ref()) else { continue };
            let device = devices.entry(id.device()).or_insert(Candidate {
                chosen: 0,
                in_use: offer.replicas as usize,
                rank: offer.rank,
                free: Vec::new(),
            });
            device.in_use = device.in_use.saturating_sub(1);
            if required.contains(id) { device.chosen += 1 } else { device.free.push(id) }
        }

        let mut chosen: Vec<SlotId> = required.into_iter().cloned().collect();
        let mut queue: BinaryHeap<Reverse<Candidate>> =
            devices.into_values().map(Reverse).collect();
        while chosen.len() < size
            && let Some(Reverse(mut device)) = queue.pop()
        {
            if let Some(id) = device.free.pop() {
                chosen.push(id.clone());
                device.chosen += 1;
                queue.push(Reverse(device));
            }
        }
        chosen
    }
}
