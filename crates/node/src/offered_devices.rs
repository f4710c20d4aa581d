//! A daemon that is about to lead tells the leader which devices it will offer. The leader goes on
//! granting only those, so that no device is granted by one while the other offers it elsewhere.

use std::collections::BTreeMap;
use std::fmt;

use devplug_inventory::{Offer, Via};
use devplug_sdk::text;

/// The devices that the next leader offers through the device-plugin API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OfferedDevices {
    /// The next leader's release does not name its devices, but it has this daemon's config.
    Same,
    /// The number of replicas of each device, by a digest of its resource's name and its ID.
    Named(BTreeMap<String, u32>),
}

impl OfferedDevices {
    /// Names these devices. One that is moving out could be offered elsewhere at any moment, so it
    /// is left out.
    pub fn new<'a>(offers: impl Iterator<Item = &'a Offer>) -> Self {
        let staying = offers.filter(|offer| offer.via == Via::Plugin && !offer.moving_out);
        Self::Named(staying.map(|offer| (digest(offer), offer.replicas)).collect())
    }

    /// Returns whether the next leader has every slot of `offer`, in the same resource.
    pub fn includes(&self, offer: &Offer) -> bool {
        let Self::Named(all) = self else { return true };
        // The slot of a device that is not shared has no replica's number in its ID.
        all.get(&digest(offer)).is_some_and(|replicas| {
            *replicas == offer.replicas || (1 < offer.replicas && offer.replicas < *replicas)
        })
    }

    /// Reads what [`Display`](fmt::Display) wrote.
    pub(crate) fn parse(words: &str) -> Self {
        let pairs = words.split(' ').filter_map(|word| word.split_once('='));
        Self::Named(pairs.filter_map(|(key, n)| Some((key.to_owned(), n.parse().ok()?))).collect())
    }
}

impl fmt::Display for OfferedDevices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Named(all) = self else { return Ok(()) };
        all.iter().try_for_each(|(digest, replicas)| write!(f, " {digest}={replicas}"))
    }
}

fn digest(offer: &Offer) -> String {
    text::digest(&format!("{} {}", offer.resource, offer.device.id))
}
