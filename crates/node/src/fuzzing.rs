//! What the targets in `fuzz/` call.

use devplug_inventory::{HeldSlot, ObservedGrant};

use crate::host_files::footprints;
use crate::{Layout, checkpoint};

/// The holds in a checkpoint, each with what its reply leads to.
pub fn read_checkpoint(bytes: &[u8], layout: &Layout) -> Vec<(HeldSlot, ObservedGrant)> {
    let mut specs = footprints::Specs::new(layout, "udev");
    let follow = |(held, reply): (HeldSlot, Option<checkpoint::Reply>)| {
        let mut footprint = footprints::of_nodes(layout, "udev", &held, reply.as_ref());
        footprint.tracked_files.extend(specs.follow(&held, reply.as_ref()).into_iter().flatten());
        (held, footprint)
    };
    checkpoint::parse(bytes).into_iter().flatten().map(follow).collect()
}

/// Reads a file of saved state. What is read must be written so that it reads the same.
pub fn read_state<T: crate::Stored>(bytes: &[u8]) -> Option<T> {
    use crate::state::file::{decode, encode};
    let value: T = decode(bytes).ok()?;
    let again = encode(&value).ok().and_then(|bytes| decode::<T>(&bytes).ok());
    assert!(again.as_ref() == Some(&value));
    Some(value)
}
