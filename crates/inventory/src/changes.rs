//! This module fits the devices of a scan of changes into the outcome of the last scan.

use std::collections::BTreeSet;

use devplug_sdk::{Device, DeviceId};

use crate::offers::{Key, Offers};

/// A scan of all devices leaves this much room between two ranks, for devices that come later.
pub(crate) const RANK_GAP: usize = 1 << 16;
/// A card's parts often appear one after another, so each leaves most of the room for the next.
const RANK_STEP: usize = 16;

impl Offers {
    /// Returns the rank of each of the changed `devices`. Returns `None` if they cannot be assigned
    /// without the devices that have not changed.
    pub(crate) fn rank_changes(
        &self,
        devices: &[Device],
        removed: &[DeviceId],
    ) -> Option<Vec<usize>> {
        let ids = BTreeSet::from_iter(devices.iter().map(|device| &device.id).chain(removed));
        let earlier = ids.iter().filter_map(|id| Some(self.outcome(id.as_str())?.device()));
        let mut shared = earlier.chain(devices).flat_map(Key::shared_by);
        if self.has_duplicates()
            || ids.len() < devices.len() + removed.len()
            || shared.any(|key| self.with_key(key).any(|sharer| !ids.contains(sharer)))
        {
            return None;
        }
        let mut last: Option<usize> = None;
        let rank = |device: &Device| {
            let rank = match self.outcome(device.id.as_str()) {
                Some(known) => known.rank(),
                None => {
                    let before = last?;
                    let room = self.rank_after(before).map_or(RANK_GAP, |next| next - before);
                    before + RANK_STEP.min(room / 2)
                }
            };
            (last.replace(rank) < Some(rank)).then_some(rank)
        };
        devices.iter().map(rank).collect()
    }
}
