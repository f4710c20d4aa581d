//! This module decides which of a card's events are faults, and of which devices.

use std::time::{Duration, Instant};

use devplug_sdk::DeviceId;

use super::xid::{self, Action};
use crate::nvml::{FaultEvent, FaultEventKind, MigDevice, RELATED_EVENTS_DELAY, Reading, State};

pub(super) const ECC_REASON: &str = "its memory had an uncorrectable error, and it needs a reset";
/// A contained error explains what the driver reports of memory errors this long before and after.
const CONTAINED_ERROR_SPAN: Duration = Duration::from_secs(5);

/// A fault from an event.
pub(super) struct EventFault {
    /// The MIG device that failed, or `None` for the card.
    pub(super) device: Option<DeviceId>,
    pub(super) name: String,
    pub(super) reason: String,
}

#[derive(Default)]
pub(super) struct Events {
    /// The events since the last scan, and those that wait for a reading or for related events.
    pending: Vec<FaultEvent>,
    last_contained_error: Option<Instant>,
    /// Whether a contained error has yet to show in the card's ECC count.
    expects_ecc_error: bool,
}

impl Events {
    pub(super) fn record(&mut self, event: FaultEvent) {
        self.pending.push(event);
        self.drop_contained();
    }

    pub(super) fn record_contained_error(&mut self, at: Instant) {
        (self.last_contained_error, self.expects_ecc_error) = (Some(at), true);
        self.drop_contained();
    }

    /// Drops the events that only accompany a contained error. They name no MIG device, and would
    /// take out all of them.
    fn drop_contained(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|event| !(event.kind.is_memory_error() && self.was_contained(event.at)));
        self.pending = pending;
    }

    /// Returns whether a contained error explains that `reading` has a higher ECC count.
    pub(super) fn explain_ecc_error(&mut self, reading: &Reading) -> bool {
        std::mem::take(&mut self.expects_ecc_error) || self.was_contained(reading.began)
    }

    /// Takes the faults of the events that can be judged by now. If `is_overdue` is set, no event
    /// waits for a reading any longer.
    pub(super) fn take_faults(
        &mut self,
        reading: Option<&Reading>,
        is_overdue: bool,
        mig_devices: &[MigDevice],
    ) -> Vec<EventFault> {
        let mut faults = Vec::new();
        for event in std::mem::take(&mut self.pending) {
            match is_fault(&event, reading, is_overdue) {
                Some(true) => faults.extend(faults_of(&event, mig_devices)),
                Some(false) => {}
                None => self.pending.push(event),
            }
        }
        faults
    }

    fn was_contained(&self, at: Instant) -> bool {
        self.last_contained_error
            .is_some_and(|contained| at.max(contained) - at.min(contained) < CONTAINED_ERROR_SPAN)
    }
}

/// Returns `None` if that depends on an event or a reading which has yet to come.
fn is_fault(event: &FaultEvent, reading: Option<&Reading>, is_overdue: bool) -> Option<bool> {
    if event.kind.is_memory_error() && event.at.elapsed() < RELATED_EVENTS_DELAY {
        return None;
    }
    match (action(event.kind), reading.filter(|reading| reading.began >= event.at)) {
        (Action::RestartProgram | Action::Reset, _) => Some(true),
        (Action::AskDriver, Some(later)) => {
            Some(!later.state.as_ref().is_ok_and(State::needs_no_recovery))
        }
        (Action::AskDriver, None) => is_overdue.then_some(true),
    }
}

fn action(kind: FaultEventKind) -> Action {
    if let FaultEventKind::Xid(xid) = kind { xid::action(xid) } else { Action::Reset }
}

/// An event applies to the MIG devices that the driver names. One that names an unknown MIG device
/// applies to the card only if it may need a reset.
fn faults_of(event: &FaultEvent, mig_devices: &[MigDevice]) -> Vec<EventFault> {
    let action = action(event.kind);
    let needs_reset = action != Action::RestartProgram;
    let mut affected: Vec<&MigDevice> =
        mig_devices.iter().filter(|s| Some(s.gpu_instance) == event.gpu_instance).collect();
    // Damage that needs a reset affects all the compute instances that share memory.
    let is_named =
        |mig_device: &&MigDevice| Some(mig_device.compute_instance) == event.compute_instance;
    if !needs_reset && affected.iter().any(is_named) {
        affected.retain(is_named);
    }
    let mut devices: Vec<Option<DeviceId>> = affected.iter().map(|s| Some(s.id.clone())).collect();
    if affected.is_empty()
        && (mig_devices.is_empty() || event.gpu_instance.is_none() || needs_reset)
    {
        devices.push(None);
    }
    let (name, reason) = match event.kind {
        FaultEventKind::Ecc => ("ecc:event".to_owned(), ECC_REASON.to_owned()),
        FaultEventKind::Xid(xid) => {
            let need = match action {
                Action::RestartProgram => "",
                Action::Reset => ", which needs a reset",
                Action::AskDriver => ", which may need a reset",
            };
            (format!("xid:{xid}"), format!("XID {xid}{need}"))
        }
    };
    let fault = |device| EventFault { device, name: name.clone(), reason: reason.clone() };
    devices.into_iter().map(fault).collect()
}
