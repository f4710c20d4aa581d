//! This module applies a backend's findings to its devices, except for the findings that a device's
//! entry ignores.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Effect, Finding, Health};

use crate::entry::Entry;

/// Withholds devices or makes them unhealthy, as their findings require. Each device comes with the
/// entry that took it, if any did.
pub(crate) fn apply<'a>(
    devices: impl Iterator<Item = (&'a mut Device, Option<&'a Entry>)>,
    is_held: impl Fn(&DeviceId) -> bool,
) {
    let mut taken: Vec<(&mut Device, Vec<Finding>)> = Vec::new();
    // This map lists the devices that are held or could be granted, by the hardware that they
    // share.
    let mut sharers: BTreeMap<String, Vec<DeviceId>> = BTreeMap::new();
    for (device, entry) in devices {
        let applies =
            |finding: &&Finding| entry.is_some_and(|e| !e.ignore.contains(&finding.check));
        let findings: Vec<Finding> = device.findings.iter().filter(applies).cloned().collect();
        for finding in &findings {
            match &finding.effect {
                Effect::Withheld => withhold(device, finding, &finding.reason),
                Effect::Unhealthy => {
                    let reasons = device.health.reason().into_iter().chain([&*finding.reason]);
                    device.health = Health::Unhealthy(reasons.collect::<Vec<_>>().join("; "));
                }
                Effect::Shares(_) => {}
            }
        }
        if is_held(&device.id) || (entry.is_some() && device.withheld.is_none()) {
            for finding in &device.findings {
                if let Effect::Shares(shared) = &finding.effect {
                    sharers.entry(shared.clone()).or_default().push(device.id.clone());
                }
            }
        }
        taken.push((device, findings));
    }

    // A held device stays with its pod, so only the devices that share hardware with it are
    // withheld.
    for (device, findings) in taken.into_iter().filter(|(device, _)| !is_held(&device.id)) {
        for finding in &findings {
            if let Effect::Shares(shared) = &finding.effect
                && let Some(other) =
                    sharers.get(shared).into_iter().flatten().find(|id| **id != device.id)
            {
                let state = if is_held(other) { "a pod holds" } else { "is on offer too" };
                withhold(
                    device,
                    finding,
                    &format!("{} with {other}, which {state}", finding.reason),
                );
            }
        }
    }
}

fn withhold(device: &mut Device, finding: &Finding, reason: &str) {
    let check = &finding.check;
    device.withheld.get_or_insert_with(|| format!("{reason} (`ignore = [\"{check}\"]` offers it)"));
}
