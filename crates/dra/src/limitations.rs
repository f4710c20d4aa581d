//! A limitation is a feature of DRA that devplugd has to do without on this cluster, with what it does
//! instead.

use std::collections::{BTreeMap, BTreeSet};

use devplug_inventory::{Resource, TaintEffect};
use devplug_k8s::resource_slices::{Gates, is_name_cut};
use tokio::sync::watch;
use tracing::info;

use crate::devices::{Backends, resources_of};

/// One feature that a driver lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limitation {
    /// The name of the feature, which is that of its gate if it has one.
    pub feature: &'static str,
    /// What is missing, and what follows from that.
    pub message: String,
    /// Whether the config or the daemon's rights need an admin's attention.
    pub needs_action: bool,
}

/// The limitations that calls to the API server have shown.
#[derive(Default)]
pub(crate) struct Observed(watch::Sender<BTreeMap<&'static str, Limitation>>);

impl Observed {
    pub(crate) fn set(&self, feature: &'static str, message: String, needs_action: bool) {
        let new = Limitation { feature, message, needs_action };
        self.0.send_modify(|all| {
            if all.insert(feature, new.clone()).as_ref() != Some(&new) {
                info!(feature, reason = new.message, "DRA is limited");
            }
        });
    }

    pub(crate) fn clear(&self, feature: &str) {
        self.0.send_modify(|all| drop(all.remove(feature)));
    }

    pub(crate) fn all(&self) -> Vec<Limitation> {
        self.0.borrow().values().cloned().collect()
    }
}

/// Returns the limitations of a driver's ResourceSlices.
pub(crate) fn of_slices(driver: &str, gates: Gates, backends: &Backends) -> Vec<Limitation> {
    let names = |is_affected: fn(&Resource) -> bool| {
        let resources = backends.values().flatten().flat_map(|one| resources_of(one, driver));
        let names = resources.filter(|one| is_affected(one)).map(|one| one.name.as_str());
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        (!names.is_empty()).then(|| names.join(", "))
    };
    let mut all = Vec::new();
    if !gates.taints {
        let evicting = names(|resource| resource.taint == TaintEffect::NoExecute);
        let rest = evicting.as_ref().map(|names| format!(", and no pod of {names} is deleted"));
        all.push(Limitation {
            feature: "DRADeviceTaints",
            message: "the feature gate is off, so unhealthy devices leave the ResourceSlices"
                .to_owned()
                + &rest.unwrap_or_default(),
            needs_action: evicting.is_some(),
        });
    }
    let shared = names(|one| {
        one.slots.values().flat_map(|slot| &slot.offer).any(|offer| offer.replicas > 1)
    });
    all.extend(shared.filter(|_| !gates.consumable_capacity).map(|names| Limitation {
        feature: "DRAConsumableCapacity",
        message: format!("the feature gate is off, so each device of {names} goes to one claim, despite `replicas`"),
        needs_action: true,
    }));
    all.extend(names(|resource| is_name_cut(&resource.name)).map(|names| Limitation {
        feature: "LongResourceNames",
        message: format!("the attribute `resource` cannot hold {names}; select by `resource_name`, which is the part after the slash"),
        needs_action: false,
    }));
    all
}
