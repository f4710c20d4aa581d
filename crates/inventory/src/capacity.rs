//! This module limits the size of each device list and the number of slots on the node.

use crate::offer::Offer;
use crate::slots::SlotRange;

/// The size limit of one resource's list. The kubelet ends a ListAndWatch stream that sends a
/// larger message.
pub const MAX_LIST_BYTES: usize = 4 << 20;

/// One node can list at most this many slots. The kubelet names all of them in one PodResources
/// reply, which the daemon must decode.
pub const MAX_NODE_SLOTS: usize = 500_000;

/// A slot adds at most this many bytes to a list besides its ID. The worst case is an unhealthy
/// slot with the largest NUMA node number.
const SLOT_OVERHEAD: usize = 25;

/// The capacity that is left for new slots.
pub(crate) struct Capacity {
    /// The number of bytes left in the list of one resource.
    pub(crate) bytes: usize,
    /// The number of slots left on the node.
    pub(crate) slots: usize,
}

impl Capacity {
    /// Reserves capacity for the `new` slots of `offer`, or returns the reason why they do not fit.
    pub(crate) fn reserve(&mut self, new: &[SlotRange], offer: &Offer) -> Result<(), String> {
        let bytes = self.bytes.checked_sub(new.iter().map(list_bytes).sum());
        // Once one device does not fit in a list, no later device is added to that list.
        self.bytes = bytes.unwrap_or(0);
        bytes.ok_or_else(|| {
            format!("the list of {} would exceed the kubelet's limit of 4 MiB", offer.resource)
        })?;
        self.slots =
            self.slots.checked_sub(new.iter().map(SlotRange::count).sum()).ok_or_else(|| {
                format!(
                    "a node may list {MAX_NODE_SLOTS} devices at most, with each replica counted"
                )
            })?;
        Ok(())
    }
}

/// Returns the most bytes that the slots can add to a list.
pub(crate) fn list_bytes(range: &SlotRange) -> usize {
    range.text_len() + range.count() * SLOT_OVERHEAD
}
