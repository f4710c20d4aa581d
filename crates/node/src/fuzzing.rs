//! The fuzz targets in `fuzz/` call these functions.

use devplug_inventory::{HeldSlot, ObservedGrant};

use crate::checkpoint;
use crate::host_files::observed_grants;
use crate::layout::Layout;
use crate::state::file::{Stored, decode, encode};

/// Returns the holds in a checkpoint, each with the grant that its reply describes.
pub fn read_checkpoint(bytes: &[u8], layout: &Layout) -> Vec<(HeldSlot, ObservedGrant)> {
    let mut specs = observed_grants::SpecReader::new(layout, "udev");
    let follow = |(held, reply): (HeldSlot, Option<checkpoint::Reply>)| {
        let mut grant = observed_grants::of_device_files(layout, "udev", &held, reply.as_ref());
        grant.tracked_files.extend(specs.follow(&held, reply.as_ref()).into_iter().flatten());
        (held, grant)
    };
    checkpoint::parse(bytes).into_iter().flatten().map(follow).collect()
}

/// Reads a file of saved state, and asserts that the value is the same after it has been written
/// and read again.
pub fn read_state<T: Stored>(bytes: &[u8]) -> Option<T> {
    let value: T = decode(bytes).ok()?;
    let again = encode(&value).ok().and_then(|bytes| decode::<T>(&bytes).ok());
    assert!(again.as_ref() == Some(&value));
    Some(value)
}
