//! The fuzz targets in `fuzz/` call this function.

use devplug_inventory::{HeldSlot, ObservedGrant};
use devplug_node::{Layout, checkpoint};

use crate::observed_grants;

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
