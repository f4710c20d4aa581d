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
            let advice = match offer.replicas {
                1 => String::new(),
                _ => format!(
                    ", which is {} replicas of such devices in all; lower `replicas`",
                    max_replicas(offer.device.id.as_str().len())
                ),
            };
            format!(
                "the list of {} would exceed the kubelet's limit of 4 MiB{advice}",
                offer.resource
            )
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

/// Returns the most replicas that a list holds of one device whose ID has `id_len` bytes.
pub fn max_replicas(id_len: usize) -> u32 {
    let (mut count, mut bytes) = (0, MAX_LIST_BYTES);
    // Each round adds the replicas whose numbers have one more digit.
    for digits in 1..=6 {
        let slot = id_len + "::".len() + digits as usize + SLOT_OVERHEAD;
        let more = (10_usize.pow(digits) - count).min(bytes / slot);
        (count, bytes) = (count + more, bytes - more * slot);
    }
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use devplug_sdk::DeviceId;

    use super::*;
    use crate::entry::Entry;

    #[test]
    fn the_most_replicas_are_those_that_fill_a_list() {
        assert_eq!(Entry::MAX_REPLICAS, max_replicas(1));
        for id_len in [1, 12, 40, DeviceId::MAX_LEN] {
            let id = DeviceId::fit(&"a".repeat(id_len));
            let fits = |replicas| list_bytes(&SlotRange::all(&id, replicas)) <= MAX_LIST_BYTES;
            assert!(fits(max_replicas(id_len)) && !fits(max_replicas(id_len) + 1), "{id_len}");
        }
    }
}
