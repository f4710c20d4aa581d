//! This module raises one card's faults, and clears them on evidence.

mod reset;
pub(crate) mod xid;

use std::collections::BTreeMap;
use std::time::Instant;

use devplug_sdk::{DeviceId, Fault, Snapshot};

use crate::nvml::{
    FaultEvent, FaultEventKind, Identity, MigDevice, ProbeError, Reading, Recovery, State,
};
use reset::ResetIndicators;

/// This note names the card of a fault, because the fault's own device may be a MIG device that is
/// gone.
const CARD: &str = "card";
const ECC_REASON: &str = "its memory had an uncorrectable error, and it needs a reset";

/// Faults are stored under their [`key`].
type Faults = BTreeMap<(DeviceId, String), Fault>;

/// The evidence that clears a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ClearCondition {
    /// A later probe does not find the fault again.
    Probe,
    Reset,
    /// A probe finds no failed row remapping. Only a replacement card can pass that.
    CleanRemapRecord,
}

impl ClearCondition {
    fn of(name: &str) -> Self {
        match name.strip_prefix("xid:").and_then(|xid| xid.parse().ok()) {
            Some(xid) if !xid::needs_reset(xid) => Self::Probe,
            None if matches!(name, "silent" | "reset:drain") => Self::Probe,
            None if name == "remap" => Self::CleanRemapRecord,
            _ => Self::Reset,
        }
    }
}

/// The health state that one card keeps between scans.
#[derive(Default)]
pub(crate) struct Health {
    /// The reset indicators of the latest reading.
    indicators: ResetIndicators,
    /// The faults from NVML events since the last scan, as device, name and reason. A device of
    /// `None` means the card.
    event_faults: Vec<(Option<DeviceId>, String, String)>,
    /// A reading that began before this moment is no evidence of recovery.
    stale_before: Option<Instant>,
    /// The open faults as the last scan left them.
    last_faults: Option<Vec<Fault>>,
}

impl Health {
    pub(crate) fn record_identity(&mut self, identity: &Identity) {
        self.indicators = self.indicators.with(identity.binding, None);
    }

    pub(crate) fn record_reading(&mut self, reading: &Reading) {
        self.indicators = match &reading.state {
            Ok(state) => ResetIndicators::new(state, reading.energy),
            Err(_) => self.indicators.with(None, reading.energy),
        };
    }

    /// Records the faults of an event. An XID applies to the MIG devices that the driver names. An
    /// XID that names an unknown MIG device applies to the card only if it needs a reset.
    pub(crate) fn record_event(&mut self, event: FaultEvent, mig_devices: &[MigDevice]) {
        self.stale_before = self.stale_before.max(Some(event.at));
        let FaultEventKind::Xid(xid) = event.kind else {
            return self.event_faults.push((None, "ecc".to_owned(), ECC_REASON.to_owned()));
        };
        let needs_reset = xid::needs_reset(xid);
        let mut affected: Vec<&MigDevice> =
            mig_devices.iter().filter(|s| Some(s.gpu_instance) == event.gpu_instance).collect();
        // Damage that needs a reset affects all the compute instances that share memory.
        let is_named =
            |mig_device: &&MigDevice| Some(mig_device.compute_instance) == event.compute_instance;
        if !needs_reset && affected.iter().any(is_named) {
            affected.retain(is_named);
        }
        let mut devices: Vec<Option<DeviceId>> =
            affected.iter().map(|s| Some(s.id.clone())).collect();
        if affected.is_empty()
            && (mig_devices.is_empty() || event.gpu_instance.is_none() || needs_reset)
        {
            devices.push(None);
        }
        let reason = format!("XID {xid}{}", if needs_reset { ", which needs a reset" } else { "" });
        self.event_faults
            .extend(devices.into_iter().map(|id| (id, format!("xid:{xid}"), reason.clone())));
    }

    /// Returns whether a fault is open. Any reading may then clear it, even one that shows no
    /// change.
    pub(crate) fn has_open_faults(&self) -> bool {
        self.last_faults.as_ref().is_some_and(|last_faults| !last_faults.is_empty())
    }

    /// Raises and clears the faults of `card`, given all faults that are `open` and the card's last
    /// `reading`. Returns whether a fault is new, so that a probe should look for its end.
    pub(crate) fn update_faults(
        &mut self,
        card: &DeviceId,
        open: &[Fault],
        reading: Option<&Reading>,
        is_hanging: bool,
        snapshot: &mut Snapshot,
    ) -> bool {
        let own = |fault: &&Fault| fault.notes.get(CARD).is_some_and(|id| id == card.as_str());
        let open: Vec<&Fault> = open.iter().filter(own).collect();
        // A fault from another daemon may be newer than our reading. The reading's lower energy
        // counter would then look like a reset.
        let has_unknown_fault =
            |last_faults: &Vec<Fault>| open.iter().any(|fault| !last_faults.contains(fault));
        let is_adopted = self.last_faults.as_ref().is_some_and(has_unknown_fault);
        if is_hanging || is_adopted {
            self.stale_before = Some(Instant::now());
        }
        let fresh = reading.filter(|reading| {
            self.stale_before.is_none_or(|stale_before| reading.began > stale_before)
        });
        let evidence = fresh.and_then(|reading| reading.state.as_ref().ok());
        let state = reading.and_then(|reading| reading.state.as_ref().ok());

        let mut faults = Faults::new();
        for fault in open.iter().map(|fault| (*fault).clone()) {
            if evidence.is_some_and(|state| self.can_clear(&fault, state)) {
                snapshot.clear.push(fault);
            } else if state.is_some_and(|state| is_orphaned(&fault, card, state)) {
                let moved = Fault { device: card.clone(), ..fault.clone() };
                faults.entry(key(&moved)).or_insert(moved);
                snapshot.clear.push(fault);
            } else {
                faults.insert(key(&fault), fault);
            }
        }
        self.add_event_faults(card, state.is_some(), &mut faults);
        for (name, reason) in current_faults(reading, is_hanging) {
            let fault = Fault::new(card.clone(), name, reason);
            faults.entry(key(&fault)).or_insert(fault);
        }
        for fault in faults.values_mut() {
            fault.notes.insert(CARD.to_owned(), card.to_string());
            if ClearCondition::of(&fault.name) == ClearCondition::Reset {
                ResetIndicators::read(&fault.notes)
                    .advance(self.indicators)
                    .write(&mut fault.notes);
            }
        }
        snapshot.raise.extend(faults.values().cloned());
        let was_open = |own: &(DeviceId, String)| open.iter().any(|fault| key(fault) == *own);
        let is_new = is_adopted || !faults.keys().all(was_open);
        self.last_faults = Some(faults.into_values().collect());
        is_new
    }

    /// Adds the recorded faults of events. A fault that recurs keeps its notes only if the card has
    /// certainly not been reset in between.
    fn add_event_faults(&mut self, card: &DeviceId, is_read: bool, faults: &mut Faults) {
        for (device, name, reason) in std::mem::take(&mut self.event_faults) {
            let fault = Fault::new(device.unwrap_or_else(|| card.clone()), name, reason);
            let is_same = |old: &Fault| {
                is_read && !ResetIndicators::read(&old.notes).was_reset(self.indicators)
            };
            if !faults.get(&key(&fault)).is_some_and(is_same) {
                faults.insert(key(&fault), fault);
            }
        }
    }

    fn can_clear(&self, fault: &Fault, state: &State) -> bool {
        match ClearCondition::of(&fault.name) {
            ClearCondition::Probe => true,
            ClearCondition::Reset => ResetIndicators::read(&fault.notes).was_reset(self.indicators),
            ClearCondition::CleanRemapRecord => state.remap_failed == Some(false),
        }
    }
}

fn key(fault: &Fault) -> (DeviceId, String) {
    (fault.device.clone(), fault.name.clone())
}

/// Returns whether `fault` needs a reset and its MIG device was destroyed. Destroying a MIG device
/// does not reset the card.
fn is_orphaned(fault: &Fault, card: &DeviceId, state: &State) -> bool {
    ClearCondition::of(&fault.name) == ClearCondition::Reset
        && fault.device != *card
        && state.mig_devices().iter().all(|mig_device| mig_device.id != fault.device)
}

/// Returns the names and reasons of the faults that a card currently shows.
fn current_faults(reading: Option<&Reading>, is_hanging: bool) -> Vec<(&'static str, &str)> {
    let mut found: Vec<(&str, &str)> = Vec::new();
    found.extend(is_hanging.then_some(("silent", "NVML does not answer for it")));
    match reading.map(|reading| &reading.state) {
        None | Some(Err(ProbeError::DriverGone)) => {}
        Some(Err(error @ ProbeError::Lost)) => found.push(("lost", error.reason())),
        Some(Err(error @ ProbeError::NeedsReset)) => found.push(("reset", error.reason())),
        Some(Err(ProbeError::Other(reason))) => found.push(("silent", reason)),
        Some(Ok(state)) => {
            found.extend((state.ecc_errors > Some(0)).then_some(("ecc", ECC_REASON)));
            let remap =
                ("remap", "a row of its memory could not be remapped; the GPU needs replacing");
            found.extend((state.remap_failed == Some(true)).then_some(remap));
            found.extend(match state.recovery {
                None | Some(Recovery::Nothing) => None,
                Some(Recovery::Temporary) => {
                    Some(("reset:drain", "the driver asks that its work be drained"))
                }
                Some(Recovery::Reset) => Some(("reset", ProbeError::NeedsReset.reason())),
                Some(Recovery::Reboot) => Some(("reset:reboot", "the driver asks for a reboot")),
            });
        }
    }
    found
}
