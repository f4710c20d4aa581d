//! This module keeps a short flap, such as a network link that is down for a moment, from changing
//! a device's health.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use devplug_sdk::{Device, DeviceId, Effect, Finding};

/// The damper delays the start and the end of one backend's [`Effect::Unhealthy`] findings by the
/// config's `damping`.
#[derive(Debug, Default)]
pub struct HealthDamper {
    /// This map has each device of the last scan, with its failures by the name of the check.
    devices: BTreeMap<DeviceId, BTreeMap<String, Failure>>,
    unsteady: Vec<DeviceId>,
}

/// A failure is a period in which one check fails on one device. It lasts until the finding has
/// been absent for the whole delay, so a network link that keeps flapping has one long failure, and
/// counts as down.
#[derive(Debug)]
struct Failure {
    finding: Finding,
    began: Instant,
    absent_since: Option<Instant>,
    /// Whether the failure makes the device unhealthy.
    counts: bool,
}

impl HealthDamper {
    /// Returns the devices that another scan may change, even if it has the same findings.
    pub fn unsteady(&self) -> &[DeviceId] {
        &self.unsteady
    }

    /// Leaves on each device only the findings that count. Returns when to scan again.
    ///
    /// After a scan of changes, `removed` is given, and `devices` must include the unsteady ones. A
    /// new device's findings count at once, so that the first list shows its real health.
    pub fn apply(
        &mut self,
        devices: &mut [Device],
        removed: Option<&[DeviceId]>,
        delay: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let mut last = match removed {
            Some(removed) => {
                let ids = devices.iter().map(|device| &device.id).chain(removed);
                ids.filter_map(|id| self.devices.remove_entry(id)).collect()
            }
            None => std::mem::take(&mut self.devices),
        };
        self.unsteady.clear();
        for device in devices {
            let known = last.remove(&device.id);
            let is_new = known.is_none();
            let mut failures = known.unwrap_or_default();
            failures.retain(|_, e| e.absent_since.is_none_or(|since| now < since + delay));
            for failure in failures.values_mut() {
                failure.absent_since.get_or_insert(now);
            }
            for finding in device.findings.extract_if(.., |f| f.effect == Effect::Unhealthy) {
                let earlier = failures.remove(&finding.check);
                let began = earlier.as_ref().map_or(now, |failure| failure.began);
                let counts = is_new || now >= began + delay || earlier.is_some_and(|e| e.counts);
                let failure = Failure { finding, began, absent_since: None, counts };
                failures.insert(failure.finding.check.clone(), failure);
            }
            failures.retain(|_, failure| failure.absent_since.is_none() || !delay.is_zero());
            let counting = failures.values().filter(|failure| failure.counts);
            device.findings.extend(counting.map(|failure| failure.finding.clone()));
            if failures.values().any(|failure| !failure.counts || failure.absent_since.is_some()) {
                self.unsteady.push(device.id.clone());
            }
            self.devices.insert(device.id.clone(), failures);
        }
        let due = |failure: &Failure| match (failure.absent_since, failure.counts) {
            (None, false) => Some(failure.began + delay),
            (Some(since), true) => Some(since + delay),
            _ => None,
        };
        let unsteady = self.unsteady.iter().filter_map(|id| self.devices.get(id));
        unsteady.flat_map(BTreeMap::values).filter_map(due).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Scans once a second, with the link down at each `x`. Returns a string with `x` for each scan
    /// at which the finding counts, and the second at which each scan asks for the next.
    fn simulate(link: &str, delay: u64) -> (String, Vec<Option<u64>>) {
        let (mut damper, start) = (HealthDamper::default(), Instant::now());
        let scan = |(state, second): (char, u64)| {
            let mut devices = [Device::new(DeviceId::fit("a"))];
            if state == 'x' {
                devices[0].find("link", Effect::Unhealthy, "down");
            }
            let [delay, second] = [delay, second].map(Duration::from_secs);
            let due = damper.apply(&mut devices, None, delay, start + second);
            let shown = if devices[0].findings.is_empty() { '.' } else { 'x' };
            (shown, due.map(|due| (due - start).as_secs()))
        };
        link.chars().zip(0..).map(scan).unzip()
    }

    #[test]
    fn only_lasting_or_repeated_failures_count() {
        for (link, shown) in [
            (".xx....x...", "..........."),
            (".xxxx....", "...xxxx.."),
            (".x.x.x.x....", "...xxxxxxx.."),
            ("x....", "xxx.."),
        ] {
            assert_eq!(simulate(link, 2).0, shown, "{link}");
            assert_eq!(simulate(link, 0), (link.to_owned(), vec![None; link.len()]));
        }
    }

    #[test]
    fn it_asks_for_a_scan_when_time_alone_would_change_health() {
        let due = [None, Some(3), Some(3), None, Some(6), Some(6), None];
        assert_eq!(simulate(".xxx...", 2).1, due);
    }
}
