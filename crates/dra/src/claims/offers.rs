//! This module looks up how each device of a recorded claim is granted now.

use std::borrow::Cow;

use devplug_inventory::{Cdi, Offer, Variant};
use devplug_k8s::resource_slices::ListedDevice;

use crate::devices::{self, Backends};
use crate::record::{Claim, ClaimDevice};

/// Returns whether the claim's backends have scanned, and have been asked for the claim's options.
pub(super) fn are_known(claim: &Claim, backends: &Backends) -> bool {
    claim.devices.iter().all(|device| {
        // A device that has got another ID is listed for its claim, but is in no request for edits.
        let is_asked = |offer: &Offer| {
            device.options.is_empty()
                || offer.moving_out
                || offer.variants.contains_key(&device.options)
        };
        !matches!(backends.get(&device.backend), Some(None))
            && plain(claim, device, backends).ok().is_none_or(is_asked)
    })
}

pub(super) fn listed<'a>(
    claim: &'a Claim,
    device: &'a ClaimDevice,
    backends: &'a Backends,
) -> Option<ListedDevice<'a>> {
    devices::device(backends.get(&device.backend)?.as_ref()?, &claim.driver, &device.id)
}

/// Returns the device as its entry offers it. Health does not count, since a container may restart
/// with a device that has turned unhealthy.
pub(super) fn plain<'a>(
    claim: &'a Claim,
    device: &'a ClaimDevice,
    backends: &'a Backends,
) -> Result<&'a Offer, String> {
    let ClaimDevice { backend, id, .. } = device;
    let slot = listed(claim, device, backends).map(|listed| listed.slot);
    let offer = slot.and_then(|slot| slot.offer.as_deref()).filter(|offer| offer.edits.is_some());
    offer.ok_or_else(|| match slot.and_then(|slot| slot.health.reason()) {
        Some(reason) => format!("{id} is not available: {reason}"),
        None => format!("{id} is not available: backend {backend} does not report it"),
    })
}

/// Returns the variant of `offer` for the claim's options, or `None` if it has no options.
pub(super) fn variant<'a>(
    offer: &'a Offer,
    device: &ClaimDevice,
) -> Result<Option<&'a Variant>, String> {
    let refuse =
        |why: &str| format!("{} cannot be granted with the claim's options: {why}", device.id);
    let variant = match offer.variants.get(&device.options) {
        _ if device.options.is_empty() => return Ok(None),
        Some(variant) => variant.as_ref().map_err(|why| refuse(why))?,
        None => return Err(refuse("its backend has not been asked for them")),
    };
    let mut plain_entries = offer.edits.iter().flat_map(|edits| &edits.cdi_entries);
    match plain_entries.any(|plain| {
        let mut own = variant.edits.cdi_entries.iter();
        own.any(|own| (&own.kind, &own.name) == (&plain.kind, &plain.name) && own != plain)
    }) {
        true => Err(refuse("they change a CDI device that other containers get too")),
        false => Ok(Some(variant)),
    }
}

/// Returns the device as the claim has it. With options of its own, its device files and mounts do
/// not come from the CDI spec of its resource.
pub(super) fn with_options<'a>(
    claim: &'a Claim,
    device: &'a ClaimDevice,
    backends: &'a Backends,
) -> Result<Cow<'a, Offer>, String> {
    let offer = plain(claim, device, backends)?;
    Ok(variant(offer, device)?.map_or(Cow::Borrowed(offer), |variant| {
        Cow::Owned(Offer {
            edits: Some(variant.edits.clone()),
            cdi: Cdi::default(),
            ..offer.clone()
        })
    }))
}
