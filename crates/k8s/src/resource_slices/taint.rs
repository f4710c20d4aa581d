//! This module makes the taints of an unhealthy device.

use std::collections::BTreeMap;

use devplug_inventory::{Cause, Slot, TaintEffect, label};
use k8s_openapi::api::resource::v1::{
    DeviceTaint, DeviceToleration, ResourceSlice, ResourceSliceSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// Why a device is tainted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Taint {
    cause: Cause,
    /// The reason, in the form of a label's value.
    value: String,
    effect: TaintEffect,
}

impl Taint {
    /// Returns the taint of a slot, unless it is healthy. A fault of the daemon's own must not
    /// delete pods whose devices work.
    pub(super) fn of(slot: &Slot, effect: TaintEffect) -> Option<Self> {
        let effect = if slot.cause == Cause::Daemon { TaintEffect::NoSchedule } else { effect };
        Some(Self { cause: slot.cause, value: label::value_from(slot.health.reason()?), effect })
    }

    /// `NoExecute` comes with `NoSchedule`, so that a pod which may stay for a while is not also
    /// scheduled there.
    pub(super) fn render(&self, driver: &str) -> Vec<DeviceTaint> {
        let effects = ["NoSchedule"].into_iter();
        let effects = effects.chain((self.effect == TaintEffect::NoExecute).then_some("NoExecute"));
        let name = match self.cause {
            Cause::Daemon => "unavailable",
            Cause::Device => "unhealthy",
            Cause::Cordon => "cordoned",
        };
        let taint = |effect: &str| DeviceTaint {
            key: format!("{driver}/{name}"),
            value: Some(self.value.clone()).filter(|value| !value.is_empty()),
            effect: effect.to_owned(),
            time_added: None,
        };
        effects.map(taint).collect()
    }
}

/// Returns whether a claim with these `tolerations` may have the slot's device. No toleration helps
/// where the daemon itself cannot grant the device.
pub fn is_tolerated(driver: &str, slot: &Slot, tolerations: &[DeviceToleration]) -> bool {
    let Some(taint) = Taint::of(slot, TaintEffect::NoSchedule) else { return true };
    let tolerates = |one: &DeviceToleration, taint: &DeviceTaint| {
        let is_any_or = |field: &Option<String>, wanted: &str| {
            field.as_ref().is_none_or(|text| text.is_empty() || text == wanted)
        };
        is_any_or(&one.key, &taint.key)
            && is_any_or(&one.effect, &taint.effect)
            && (one.operator.as_deref() == Some("Exists") || one.value == taint.value)
    };
    slot.cause != Cause::Daemon
        && taint
            .render(driver)
            .iter()
            .all(|taint| tolerations.iter().any(|one| tolerates(one, taint)))
}

/// The times at which the server has added the stored taints, by device, key and effect. They must
/// be sent back with each update, because a toleration's seconds count from them.
pub(super) struct TimesAdded<'a>(BTreeMap<[&'a str; 3], &'a Option<Time>>);

impl<'a> TimesAdded<'a> {
    pub(super) fn new(stored: &[&'a ResourceSlice]) -> Self {
        let mut times = BTreeMap::new();
        for device in stored.iter().flat_map(|slice| slice.spec.devices.iter().flatten()) {
            for taint in device.taints.iter().flatten() {
                times.insert([&*device.name, &taint.key, &taint.effect], &taint.time_added);
            }
        }
        Self(times)
    }

    pub(super) fn fill_in(&self, spec: &mut ResourceSliceSpec) {
        for device in spec.devices.iter_mut().flatten() {
            for taint in device.taints.iter_mut().flatten() {
                let known = self.0.get(&[&*device.name, &taint.key, &taint.effect]);
                taint.time_added = known.and_then(|time| (*time).clone());
            }
        }
    }
}
