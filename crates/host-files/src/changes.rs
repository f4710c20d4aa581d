//! This module finds the devices whose files may differ from one pass to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use devplug_inventory::{Offer, Resource};

/// The offers that a pass has to look at.
pub(crate) struct OfferChanges {
    /// The last pass had these offers, and this one has not.
    pub(crate) replaced: Vec<Arc<Offer>>,
    pub(crate) new: Vec<Arc<Offer>>,
}

impl OfferChanges {
    /// Compares two listings. A change of health alone changes no file, and does not count.
    pub(crate) fn between(last: &[Resource], now: &[Resource]) -> Self {
        Self { replaced: offers_only_in(last, now), new: offers_only_in(now, last) }
    }

    pub(crate) fn any(&self, condition: impl Fn(&Offer) -> bool) -> bool {
        self.replaced.iter().chain(&self.new).any(|offer| condition(offer))
    }
}

fn offers_only_in(own: &[Resource], others: &[Resource]) -> Vec<Arc<Offer>> {
    let mut found = Vec::new();
    for resource in own {
        let (other, mut seen) = (resource.counterpart(others), BTreeSet::new());
        let offers = resource.difference(others).into_iter().flat_map(|(_, slot)| &slot.offer);
        let is_new = |offer: &&Arc<Offer>| {
            let slots =
                other.iter().flat_map(|other| other.slots.of_device(offer.device.id.as_str()));
            !slots.flat_map(|(_, slot)| &slot.offer).any(|other| has_same_files(offer, other))
        };
        found.extend(offers.filter(|offer| seen.insert(&offer.device.id)).filter(is_new).cloned());
    }
    found
}

fn has_same_files(a: &Offer, b: &Offer) -> bool {
    (&a.edits, &a.cdi, &a.cdi_hooks, &a.variants) == (&b.edits, &b.cdi, &b.cdi_hooks, &b.variants)
}
