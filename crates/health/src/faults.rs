//! This module keeps a device unhealthy from when its backend raises a fault until the backend
//! clears the fault and a further delay, the config's `hold_down`, has passed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use devplug_sdk::{Device, DeviceId, Effect, Fault, Snapshot};

/// Each recurrence of a fault doubles its recovery delay, at most this many times.
const MAX_DOUBLINGS: u32 = 5;

/// The faults of one backend, by device and by the fault's name.
#[derive(Debug, Default)]
pub struct Faults(BTreeMap<DeviceId, BTreeMap<String, Record>>);

/// A fault that keeps its device unhealthy, in a form that can be saved for another process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ActiveFault {
    /// The fault as the backend last raised it.
    pub fault: Fault,
    /// The number of times that the fault came back soon after its recovery delay.
    pub relapses: u32,
    /// Whether the backend has cleared the fault, so that only its recovery delay is left.
    pub cleared: bool,
}

#[derive(Debug)]
struct Record {
    fault: Fault,
    relapses: u32,
    phase: Phase,
    /// The time at which the fault was raised or adopted. Raising an open fault again does not
    /// change it.
    since: Instant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The backend has not cleared the fault.
    Open,
    /// The backend cleared the fault at this instant, and the recovery delay is running.
    HeldDown(Instant),
    /// The recovery delay ended at this instant. The record is kept only to detect a recurrence.
    Ended(Instant),
}

impl Faults {
    /// Applies the faults that `snapshot` clears and raises, and adds a finding to each faulty
    /// device and its parts. Returns when the next recovery delay ends.
    pub fn apply(
        &mut self,
        snapshot: &mut Snapshot,
        hold_down: Duration,
        now: Instant,
    ) -> Option<Instant> {
        for fault in snapshot.clear.drain(..) {
            let record = self.0.get_mut(&fault.device).and_then(|all| all.get_mut(&fault.name));
            if let Some(record) = record.filter(|record| record.phase == Phase::Open) {
                record.phase = Phase::HeldDown(now);
            }
        }
        for fault in snapshot.raise.drain(..) {
            let records = self.0.entry(fault.device.clone()).or_default();
            let relapses = records.get(&fault.name).map_or(0, |earlier| {
                earlier.relapses.saturating_add(matches!(earlier.phase, Phase::Ended(_)).into())
            });
            let open = records.get(&fault.name).filter(|earlier| earlier.phase == Phase::Open);
            let since = open.map_or(now, |earlier| earlier.since);
            records
                .insert(fault.name.clone(), Record { fault, relapses, phase: Phase::Open, since });
        }
        self.0.retain(|_, records| {
            records.retain(|_, record| record.advance(hold_down, now));
            !records.is_empty()
        });
        snapshot.devices.iter_mut().for_each(|device| self.add_findings(device, hold_down));
        self.records().filter_map(|record| record.end(hold_down)).min()
    }

    /// Returns whether no fault is recorded, not even an ended one that is kept to detect a
    /// recurrence.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the faults that the backend has not cleared.
    pub fn open(&self) -> Vec<Fault> {
        self.active().filter(|one| !one.cleared).map(|one| one.fault).collect()
    }

    /// Returns the faults that are open or in their recovery delay.
    pub fn active(&self) -> impl Iterator<Item = ActiveFault> {
        let active = self.records().filter(|record| record.is_active());
        active.map(|Record { fault, relapses, phase, .. }| ActiveFault {
            fault: fault.clone(),
            relapses: *relapses,
            cleared: *phase != Phase::Open,
        })
    }

    /// Adds a fault that another process saved. The fault's recovery delay starts again from `now`.
    pub fn adopt(&mut self, ActiveFault { fault, relapses, cleared }: ActiveFault, now: Instant) {
        let records = self.0.entry(fault.device.clone()).or_default();
        if records.get(&fault.name).is_none_or(|own| own.phase != Phase::Open) {
            let phase = if cleared { Phase::HeldDown(now) } else { Phase::Open };
            records.insert(fault.name.clone(), Record { fault, relapses, phase, since: now });
        }
    }

    /// Removes each fault for which `is_over` returns true. `is_over` also gets the time since
    /// which this process has known the fault.
    pub fn forget(&mut self, is_over: impl Fn(&Fault, Instant) -> bool) {
        self.0.retain(|_, records| {
            records.retain(|_, record| !is_over(&record.fault, record.since));
            !records.is_empty()
        });
    }

    /// Removes the faults of these devices, along with their hold-downs. Returns the faults that
    /// were active.
    pub fn remove_for_devices(&mut self, devices: &[DeviceId]) -> Vec<Fault> {
        let records = devices.iter().filter_map(|device| self.0.remove(device));
        let active = records.flat_map(BTreeMap::into_values).filter(Record::is_active);
        active.map(|record| record.fault).collect()
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.0.values().flat_map(BTreeMap::values)
    }

    fn add_findings(&self, device: &mut Device, hold_down: Duration) {
        let [parent, own] = [device.parent.as_ref(), Some(&device.id)].map(|id| self.0.get(id?));
        // A device's own fault replaces its parent's fault of the same name.
        let records =
            parent.into_iter().chain(own).flatten().filter(|(_, record)| record.is_active());
        for record in BTreeMap::from_iter(records).into_values() {
            let Fault { name, reason, .. } = &record.fault;
            let reason = match record.phase {
                Phase::HeldDown(_) => {
                    let delay = record.scaled_hold_down(hold_down);
                    format!(
                        "{reason} (that is over, and it returns after {delay:?} unless the fault recurs)"
                    )
                }
                _ => reason.clone(),
            };
            device.find(name.split(':').next().unwrap_or(name), Effect::Unhealthy, reason);
        }
    }
}

impl Record {
    fn is_active(&self) -> bool {
        !matches!(self.phase, Phase::Ended(_))
    }

    fn scaled_hold_down(&self, hold_down: Duration) -> Duration {
        hold_down * (1 << self.relapses.min(MAX_DOUBLINGS))
    }

    fn end(&self, hold_down: Duration) -> Option<Instant> {
        let Phase::HeldDown(since) = self.phase else { return None };
        Some(since + self.scaled_hold_down(hold_down))
    }

    /// Ends the recovery delay if it is due. Returns whether the record is still needed.
    fn advance(&mut self, hold_down: Duration, now: Instant) -> bool {
        if self.end(hold_down).is_some_and(|end| end <= now) {
            self.phase = Phase::Ended(now);
        }
        let longest_hold_down = hold_down * (1 << MAX_DOUBLINGS);
        !matches!(self.phase, Phase::Ended(since) if now >= since + longest_hold_down)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(device: &str) -> Fault {
        Fault::new(DeviceId::fit(device), "xid:79", "XID 79")
    }

    /// Scans once a second, with a recovery delay of 2 s. Each scan raises the fault (`r`), clears
    /// it (`c`), does both (`b`), or is the first of a new process (`n`). Returns a string with `x`
    /// for each scan at which the device is unhealthy.
    fn simulate(script: &str) -> String {
        let (mut faults, start) = (Faults::default(), Instant::now());
        let scan = |(step, second): (char, u64)| {
            let now = start + Duration::from_secs(second);
            if step == 'n' {
                let last = std::mem::take(&mut faults);
                last.active().for_each(|active| faults.adopt(active, now));
            }
            let on = |steps: &str| Vec::from_iter(steps.contains(step).then(|| fault("a")));
            let devices = vec![Device::new(DeviceId::fit("a"))];
            let mut snapshot =
                Snapshot { devices, raise: on("rb"), clear: on("cb"), ..Default::default() };
            let due = faults.apply(&mut snapshot, Duration::from_secs(2), now);
            let is_faulty = !snapshot.devices[0].findings.is_empty();
            assert_eq!(due.is_some(), is_faulty && faults.open().is_empty());
            if is_faulty { 'x' } else { '.' }
        };
        script.chars().zip(0..).map(scan).collect()
    }

    #[test]
    fn a_fault_lasts_until_it_is_cleared_and_has_stayed_away() {
        for (script, shown) in [
            ("c.r...b...", "..xxxxxxxx"),
            ("rccc.", "xxx.."),
            ("rcrc...", "xxxxx.."),
            ("rc..rc.....", "xxx.xxxxx.."),
            ("r..n..cn...", "xxxxxxxxx.."),
            ("rc..rcn.....", "xxx.xxxxxx.."),
            ("rc..n.", "xxx..."),
        ] {
            assert_eq!(simulate(script), shown, "{script}");
        }
    }

    #[test]
    fn the_hold_down_has_a_limit_and_a_long_healthy_period_resets_it() {
        let relapses =
            [2, 4, 8, 16, 32, 64, 64].map(|seconds| format!("rc{}", ".".repeat(seconds)));
        let shown = simulate(&format!("{}{}rc..", relapses.concat(), ".".repeat(64)));
        let outages = shown.split('.').map(str::len).filter(|length| *length > 0);
        assert_eq!(Vec::from_iter(outages), [3, 5, 9, 17, 33, 65, 65, 3]);
    }

    #[test]
    fn a_fault_marks_its_device_and_its_children_under_the_name_of_its_check() {
        let marked = |raise: &[&str]| {
            let part = |id: &str| Device {
                parent: Some(DeviceId::fit(&id[..1])).filter(|_| id.len() > 1),
                ..Device::new(DeviceId::fit(id))
            };
            let devices = ["a", "a0", "a1", "b", "b0"].map(part).into();
            let raise = raise.iter().map(|device| fault(device)).collect();
            let mut snapshot = Snapshot { devices, raise, ..Default::default() };
            Faults::default().apply(&mut snapshot, Duration::ZERO, Instant::now());
            let found =
                snapshot.devices.iter().flat_map(|d| d.findings.iter().map(move |f| (d, f)));
            Vec::from_iter(
                found.map(|(device, finding)| format!("{}={}", device.id, finding.check)),
            )
        };
        assert_eq!(marked(&["a", "a0"]), ["a=xid", "a0=xid", "a1=xid"]);
        assert_eq!(marked(&["a1"]), ["a1=xid"]);
    }
}
