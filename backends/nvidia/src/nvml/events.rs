//! This module subscribes to a card's NVML events, and waits for them.

use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::EventSet;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings as c;

use super::error::permitted;
use super::raw::{self, Gpu};

/// These three events only trigger a probe.
const PROBE_EVENTS: u32 = c::nvmlEventMigConfigChange
    | c::nvmlEventTypeGpuRecoveryAction
    | c::nvmlEventTypeGpuUnavailableError;
const FAULT_EVENTS: u32 = c::nvmlEventTypeXidCriticalError | c::nvmlEventTypeDoubleBitEccError;
const WAIT_MS: u32 = 60_000;
/// The thread sleeps this long after a failed wait, so that a lasting failure does not spin.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The driver sends several events for one memory error, and all arrive within this time.
pub(crate) const RELATED_EVENTS_DELAY: Duration = Duration::from_millis(250);

/// An NVML event that may indicate a fault.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FaultEvent {
    pub(crate) at: Instant,
    pub(crate) kind: FaultEventKind,
    /// The GPU instance that the driver blames, if the card is in MIG mode.
    pub(crate) gpu_instance: Option<u32>,
    pub(crate) compute_instance: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FaultEventKind {
    Xid(u64),
    Ecc,
}

impl FaultEventKind {
    /// The driver has confined a memory error to the programs that used the memory.
    pub(crate) const CONTAINED_ERROR: Self = Self::Xid(94);

    /// Returns whether the event reports an uncorrectable memory error, without saying whether it
    /// was contained. XIDs 171 and 172 give the details of XID 48.
    pub(crate) fn is_memory_error(self) -> bool {
        matches!(self, Self::Ecc | Self::Xid(48 | 171 | 172))
    }
}

/// The outcome of a wait.
pub(super) enum Notice {
    /// An event names the card with this [`raw::handle_address`].
    Event(usize, Option<FaultEvent>),
    /// Waiting has begun to fail. Another card may have caused the error.
    Failure(NvmlError),
}

/// Subscribes to the card's events, or returns `None` if it has none. Each card has its own event
/// set, because an error spoils a whole set.
pub(super) fn subscribe(gpu: &Gpu) -> Result<Option<EventSet<'static>>, NvmlError> {
    let types =
        permitted(raw::event_types(gpu))?.unwrap_or(0) & u64::from(FAULT_EVENTS | PROBE_EVENTS);
    if types == 0 {
        return Ok(None);
    }
    let set = gpu.nvml().create_event_set()?;
    Ok(permitted(raw::register(gpu, types, &set))?.map(|()| set))
}

/// Waits for events forever.
pub(super) fn wait(gpu: &Gpu, mut set: EventSet<'static>, notify: impl Fn(Notice)) {
    let mut is_failing = false;
    // The spare set is made before the last wait on the old set, so that one of the two gets each
    // event.
    let mut spare: Option<EventSet> = None;
    loop {
        match raw::wait(gpu.nvml(), &set, WAIT_MS) {
            Ok(event) => notify(Notice::Event(event.device.addr(), fault_event(&event))),
            Err(NvmlError::Timeout) => {}
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    notify(Notice::Failure(error));
                }
                match spare.take() {
                    Some(spare) => set = spare,
                    None => spare = subscribe(gpu).ok().flatten(),
                }
                thread::sleep(RETRY_DELAY);
                continue;
            }
        }
        (is_failing, spare) = (false, None);
    }
}

fn fault_event(event: &c::nvmlEventData_t) -> Option<FaultEvent> {
    let kind = match u32::try_from(event.eventType) {
        Ok(c::nvmlEventTypeXidCriticalError) => FaultEventKind::Xid(event.eventData),
        Ok(c::nvmlEventTypeDoubleBitEccError) => FaultEventKind::Ecc,
        _ => return None,
    };
    let instance = |id: u32| Some(id).filter(|id| *id != u32::MAX);
    Some(FaultEvent {
        at: Instant::now(),
        kind,
        gpu_instance: instance(event.gpuInstanceId),
        compute_instance: instance(event.computeInstanceId),
    })
}
