//! This module raises one card's faults, and clears them on evidence.

mod events;
mod reset;
pub(crate) mod xid;

use std::collections::BTreeMap;
use std::time::Instant;

use devplug_sdk::{DeviceId, Fault, Notes, Snapshot};

use crate::nvml::activity::Responsiveness;
use crate::nvml::{FaultEvent, Identity, MigDevice, ProbeError, Reading, Recovery, State};
use events::{ECC_REASON, EventFault, Events};
use reset::ResetIndicators;
use xid::Action;

/// This note names the card of a fault, because the fault's own device may be a MIG device that is
/// gone.
const CARD: &str = "card";

/// Faults are stored under their [`key`].
type Faults = BTreeMap<(DeviceId, String), Fault>;

/// The evidence that clears a fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ClearCondition {
    /// A later probe does not find the fault again.
    Probe,
    Reset,
    /// The card is reset, or the driver says that it needs no recovery.
    ResetOrNoRecovery,
    /// A probe finds no failed row remapping. Only a replacement card can pass that.
    CleanRemapRecord,
}

impl ClearCondition {
    fn of(name: &str) -> Self {
        match name.strip_prefix("xid:").and_then(|xid| xid.parse().ok()).map(xid::action) {
            Some(Action::RestartProgram) => Self::Probe,
            Some(Action::AskDriver) => Self::ResetOrNoRecovery,
            None if matches!(name, "silent" | "reset:drain") => Self::Probe,
            None if name == "ecc" => Self::ResetOrNoRecovery,
            None if name == "remap" => Self::CleanRemapRecord,
            _ => Self::Reset,
        }
    }

    fn accepts_reset(self) -> bool {
        matches!(self, Self::Reset | Self::ResetOrNoRecovery)
    }
}

/// What a scan knows of one card.
pub(crate) struct Observation<'a> {
    pub(crate) card: &'a DeviceId,
    /// The result of the card's latest probe.
    pub(crate) reading: Option<&'a Reading>,
    pub(crate) mig_devices: &'a [MigDevice],
    pub(crate) responsiveness: Responsiveness,
}

/// The health state that one card keeps between scans.
#[derive(Default)]
pub(crate) struct Health {
    /// The reset indicators of the latest reading.
    indicators: ResetIndicators,
    events: Events,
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

    pub(crate) fn record_event(&mut self, event: FaultEvent) {
        self.stale_before = self.stale_before.max(Some(event.at));
        self.events.record(event);
    }

    pub(crate) fn record_contained_error(&mut self, at: Instant) {
        self.events.record_contained_error(at);
    }

    /// Returns whether a fault is open. Any reading may then clear it, even one that shows no
    /// change.
    pub(crate) fn has_open_faults(&self) -> bool {
        self.last_faults.as_ref().is_some_and(|last_faults| !last_faults.is_empty())
    }

    /// Raises and clears the card's faults, given all faults that are `open`. Returns whether a
    /// fault is new, so that a probe should look for its end.
    pub(crate) fn update_faults(
        &mut self,
        Observation { card, reading, mig_devices, responsiveness }: Observation,
        open: &[Fault],
        snapshot: &mut Snapshot,
    ) -> bool {
        let is_hanging = responsiveness == Responsiveness::Hung;
        let is_overdue = is_hanging || matches!(responsiveness, Responsiveness::Overdue(_));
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
        let event_faults = self.events.take_faults(reading, is_overdue, mig_devices);
        self.add_event_faults(card, event_faults, state.is_some(), &mut faults);
        let contained_errors = self.count_contained_errors(card, reading, &mut snapshot.notes);
        for (name, reason) in current_faults(reading, is_hanging, contained_errors) {
            let fault = Fault::new(card.clone(), name, reason);
            faults.entry(key(&fault)).or_insert(fault);
        }
        for fault in faults.values_mut() {
            fault.notes.insert(CARD.to_owned(), card.to_string());
            if ClearCondition::of(&fault.name).accepts_reset() {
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

    /// Returns how much of the card's ECC count comes from contained errors. The figure is kept in
    /// `notes`, because the count outlasts the daemon.
    fn count_contained_errors(
        &mut self,
        card: &DeviceId,
        reading: Option<&Reading>,
        notes: &mut Notes,
    ) -> u64 {
        let note = format!("contained_ecc_errors:{card}");
        let mut contained = notes.remove(&note).and_then(|count| count.parse().ok()).unwrap_or(0);
        if let Some(reading) = reading
            && let Ok(State { ecc_errors: Some(count), .. }) = reading.state
        {
            if count < contained {
                contained = 0;
            }
            if count > contained && self.events.explain_ecc_error(reading) {
                contained = count;
            }
        }
        notes.extend((contained > 0).then(|| (note, contained.to_string())));
        contained
    }

    /// Adds the faults of events. A fault that recurs keeps its notes only if the card has
    /// certainly not been reset in between.
    fn add_event_faults(
        &self,
        card: &DeviceId,
        event_faults: Vec<EventFault>,
        is_read: bool,
        faults: &mut Faults,
    ) {
        for EventFault { device, name, reason } in event_faults {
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
        let was_reset = || ResetIndicators::read(&fault.notes).was_reset(self.indicators);
        match ClearCondition::of(&fault.name) {
            ClearCondition::Probe => true,
            ClearCondition::Reset => was_reset(),
            ClearCondition::ResetOrNoRecovery => state.needs_no_recovery() || was_reset(),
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
    ClearCondition::of(&fault.name).accepts_reset()
        && fault.device != *card
        && state.mig_devices().iter().all(|mig_device| mig_device.id != fault.device)
}

/// Returns the names and reasons of the faults that a card currently shows.
fn current_faults(
    reading: Option<&Reading>,
    is_hanging: bool,
    contained_errors: u64,
) -> Vec<(&'static str, &str)> {
    let mut found: Vec<(&str, &str)> = Vec::new();
    found.extend(is_hanging.then_some(("silent", "NVML does not answer for it")));
    match reading.map(|reading| &reading.state) {
        None | Some(Err(ProbeError::DriverGone | ProbeError::Integrated)) => {}
        Some(Err(error @ ProbeError::Lost)) => found.push(("lost", error.reason())),
        Some(Err(error @ ProbeError::NeedsReset)) => found.push(("reset", error.reason())),
        Some(Err(ProbeError::Other(reason))) => found.push(("silent", reason)),
        Some(Ok(state)) => {
            let has_ecc_errors =
                state.ecc_errors > Some(contained_errors) && !state.needs_no_recovery();
            found.extend(has_ecc_errors.then_some(("ecc", ECC_REASON)));
            let remap =
                ("remap", "a row of its memory could not be remapped; the GPU needs replacing");
            found.extend((state.remap_failed == Some(true)).then_some(remap));
            found.extend(match state.recovery {
                None | Some(Recovery::Nothing | Recovery::RecoverImexDomain) => None,
                Some(Recovery::DrainP2p) => Some((
                    "reset:drain",
                    "the driver asks that its peer-to-peer traffic be drained",
                )),
                Some(Recovery::DrainAndReset) => {
                    Some(("reset", "the driver asks for a reset once its running work has ended"))
                }
                Some(Recovery::BusReset) => {
                    Some(("reset", "the driver asks for a reset of its bus"))
                }
                Some(Recovery::Reset) => Some(("reset", ProbeError::NeedsReset.reason())),
                Some(Recovery::Reboot) => Some(("reset:reboot", "the driver asks for a reboot")),
            });
        }
    }
    found
}
