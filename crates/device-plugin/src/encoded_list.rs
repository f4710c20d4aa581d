//! This module encodes a device list. tonic would encode a message on the admission thread, where a
//! long list keeps pods waiting.

use devplug_inventory::{Slot, SlotMap};
use devplug_sdk::Health;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::proto as pb;

/// The number of `devices` in a ListAndWatchResponse, and that of `id` in a Device.
const FIRST_FIELD: u32 = 1;

/// The bytes of a ListAndWatchResponse.
#[derive(Debug, Default)]
pub(crate) struct EncodedList(Vec<u8>);

impl EncodedList {
    /// Neighbours mostly differ only in their IDs, so the other fields are encoded once for each run.
    pub(crate) fn of(slots: &SlotMap<Slot>) -> Self {
        let (mut bytes, mut state, mut other_fields) = (Vec::new(), None, Vec::new());
        for (range, slot) in slots.ranges() {
            let now = (slot.health == Health::Healthy, slot.numa_node);
            if state.replace(now) != Some(now) {
                other_fields = without_id(now).encode_to_vec();
            }
            let mut add = |id: &str| {
                let id_field =
                    encoding::key_len(FIRST_FIELD) + prost::length_delimiter_len(id.len());
                begin_field(id_field + id.len() + other_fields.len(), &mut bytes);
                begin_field(id.len(), &mut bytes);
                bytes.extend_from_slice(id.as_bytes());
                bytes.extend_from_slice(&other_fields);
            };
            add(range.first().as_str());
            if range.count() > 1 {
                range.ids().skip(1).for_each(|id| add(id.as_str()));
            }
        }
        Self(bytes)
    }
}

fn begin_field(length: usize, bytes: &mut Vec<u8>) {
    encoding::encode_key(FIRST_FIELD, WireType::LengthDelimited, bytes);
    encoding::encode_varint(length as u64, bytes);
}

fn without_id((is_healthy, numa_node): (bool, Option<u32>)) -> pb::Device {
    pb::Device {
        id: String::new(),
        health: if is_healthy { "Healthy" } else { "Unhealthy" }.to_owned(),
        topology: numa_node
            .map(|id| pb::TopologyInfo { nodes: vec![pb::NumaNode { id: id.into() }] }),
    }
}

impl Message for EncodedList {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    /// The daemon never receives a list.
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        encoding::skip_field(wire_type, tag, buffer, context)
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use devplug_inventory::{DeviceAssignment, DeviceListTracker, Entry, Holds, MAX_LIST_BYTES};
    use devplug_sdk::{Device, DeviceId, ExtendedEdits, ResourceEdits};

    use super::*;

    /// Returns the slots of devices with these IDs and NUMA nodes. Only those in `healthy` are so.
    fn slots(devices: &[(String, Option<u32>)], replicas: u32, healthy: &[&str]) -> SlotMap<Slot> {
        let entries: Arc<[Entry]> =
            [Entry { replicas, ..Entry::new("a.com/b".parse().unwrap()) }].into();
        let devices = devices.iter().map(|(id, numa_node)| {
            let mut device = Device::new(DeviceId::fit(id));
            device.locality.numa_node = *numa_node;
            device
        });
        let edits = healthy.iter().map(|id| (DeviceId::fit(id), Ok(Default::default())));
        let answer = ResourceEdits { devices: edits.collect(), ..Default::default() };
        let holds = Holds::default();
        let offers = DeviceAssignment::new(&entries, devices.collect(), &holds, &[].into())
            .complete(vec![Ok(ExtendedEdits::new(answer))]);
        let mut tracker = DeviceListTracker::new(entries, Default::default());
        tracker.resolve(&offers, &holds, Instant::now()).resources.remove(0).slots
    }

    #[test]
    fn the_bytes_are_those_of_the_generated_message() {
        let devices =
            [("a", None), ("b", None), ("c", Some(0)), ("d", Some(300)), ("e", Some(300))];
        for replicas in [1, 11] {
            let slots =
                slots(&devices.map(|(id, node)| (id.into(), node)), replicas, &["b", "c", "d"]);
            let expected = devices.iter().flat_map(|(id, numa_node)| {
                let device = without_id((!["a", "e"].contains(id), *numa_node));
                let name =
                    move |n: u32| if replicas > 1 { format!("{id}::{n}") } else { (*id).into() };
                (0..replicas).map(move |n| pb::Device { id: name(n), ..device.clone() })
            });
            let expected = pb::ListAndWatchResponse { devices: expected.collect() };
            assert_eq!(EncodedList::of(&slots).encode_to_vec(), expected.encode_to_vec());
        }
    }

    #[test]
    fn the_fullest_list_fits_the_kubelets_limit_at_its_largest() {
        let devices = Vec::from_iter((0..600).map(|n| (format!("{n:057}"), Some(u32::MAX))));
        let bytes = EncodedList::of(&slots(&devices, 100, &[])).encoded_len();
        assert!((MAX_LIST_BYTES / 100 * 99..=MAX_LIST_BYTES).contains(&bytes), "{bytes}");
    }
}
