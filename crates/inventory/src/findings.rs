//! Applies a backend's findings, as far as the entry that took the device heeds them.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Effect, Finding, Health};

use crate::Entry;

/// Withholds devices and makes them unhealthy. Each comes with its entry, if it has one.
pub(crate) fn apply<'a>(
    devices: impl Iterator<Item = (&'a mut Device, Option<&'a Entry>)>,
    is_held: impl Fn(&DeviceId) -> bool,
) {
    let mut taken: Vec<(&mut Device, Vec<Finding>)> = Vec::new();
    // The devices that are held or could be granted, by what they share.
    let mut users: BTreeMap<String, Vec<DeviceId>> = BTreeMap::new();
    for (device, entry) in devices {
        let heeded = |finding: &&Finding| entry.is_some_and(|e| !e.ignore.contains(&finding.check));
        let findings: Vec<Finding> = device.findings.iter().filter(heeded).cloned().collect();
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
                if let Effect::Shares(thing) = &finding.effect {
                    users.entry(thing.clone()).or_default().push(device.id.clone());
                }
            }
        }
        taken.push((device, findings));
    }

    // A held device stays with its pod, which keeps all the others back.
    for (device, findings) in taken.into_iter().filter(|(device, _)| !is_held(&device.id)) {
        for finding in &findings {
            if let Effect::Shares(thing) = &finding.effect
                && let Some(other) =
                    users.get(thing).into_iter().flatten().find(|id| **id != device.id)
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
