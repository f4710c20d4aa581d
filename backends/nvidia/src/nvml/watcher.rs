//! This module runs a card's two threads: one probes the card on request, and one waits for its
//! events.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use devplug_sdk::Host;
use devplug_sysfs::Sysfs;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};
use nvml_wrapper_sys::bindings as c;

use super::error::{ProbeError, permitted};
use super::probe::{Identity, Probe, Reading, State};
use super::raw::{self, Gpu};

/// These three events only trigger a probe.
const PROBE_EVENTS: u32 = c::nvmlEventMigConfigChange
    | c::nvmlEventTypeGpuRecoveryAction
    | c::nvmlEventTypeGpuUnavailableError;
const FAULT_EVENTS: u32 = c::nvmlEventTypeXidCriticalError | c::nvmlEventTypeDoubleBitEccError;
const WAIT_MS: u32 = 60_000;
/// The thread sleeps this long after a failed wait, so that a lasting failure does not spin.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The state that the threads of all cards share.
pub(crate) struct WatcherContext {
    pub(crate) nvml: &'static Nvml,
    pub(crate) sysfs: Sysfs,
    pub(crate) ignored_xids: Vec<u64>,
    pub(crate) host: Arc<dyn Host>,
    /// Each report is sent with its card's index.
    pub(crate) reports: mpsc::Sender<(usize, Report)>,
}

pub(crate) enum Report {
    /// This report comes once, before the first successful reading.
    Identified(Identity),
    Read(Reading),
    FaultEvent(FaultEvent),
}

/// An NVML event that indicates a fault.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FaultEvent {
    pub(crate) at: Instant,
    pub(crate) kind: FaultEventKind,
    /// The GPU instance that the driver blames, if the card is in MIG mode.
    pub(crate) gpu_instance: Option<u32>,
    pub(crate) compute_instance: Option<u32>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum FaultEventKind {
    Xid(u64),
    Ecc,
}

/// The reason for a probe. If several requests are waiting, the greatest reason counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ProbeReason {
    /// The result wakes the daemon only if it differs from the last one.
    Routine,
    /// The backend waits for the reading.
    Awaited,
    Event,
}

#[derive(Clone)]
pub(crate) struct Watcher {
    context: Arc<WatcherContext>,
    index: u32,
    requests: mpsc::Sender<ProbeReason>,
    busy_since: Arc<Mutex<Option<Instant>>>,
}

impl Watcher {
    /// Starts the card's probe thread, which probes once straight away.
    pub(crate) fn start(context: &Arc<WatcherContext>, index: u32) -> io::Result<Self> {
        let (requests, receiver) = mpsc::channel();
        let watcher =
            Self { context: Arc::clone(context), index, requests, busy_since: Arc::default() };
        watcher.request_probe(false);
        let prober = watcher.clone();
        thread::Builder::new()
            .name(format!("gpu-{index}"))
            .spawn(move || prober.probe(&receiver))?;
        Ok(watcher)
    }

    /// Asks for a probe. Unless `awaited` is set, the probe wakes the daemon only if something
    /// changed.
    pub(crate) fn request_probe(&self, awaited: bool) {
        self.send_request(if awaited { ProbeReason::Awaited } else { ProbeReason::Routine });
    }

    /// Returns how long the current probe has been running. A probe ends after its report is sent.
    pub(crate) fn busy_for(&self) -> Option<Duration> {
        self.busy().map(|since| since.elapsed())
    }

    fn busy(&self) -> MutexGuard<'_, Option<Instant>> {
        self.busy_since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send_request(&self, reason: ProbeReason) {
        let mut busy = self.busy();
        busy.get_or_insert_with(Instant::now);
        let _ = self.requests.send(reason);
    }

    fn report(&self, report: Report) {
        let _ = self.context.reports.send((self.index as usize, report));
    }

    fn probe(&self, requests: &mpsc::Receiver<ProbeReason>) {
        let (mut probe, mut is_subscribed) = (None, false);
        let mut last: Option<Result<State, ProbeError>> = None;
        while let Ok(first) = requests.recv() {
            let mut busy = self.busy();
            let (reason, began) =
                (requests.try_iter().fold(first, ProbeReason::max), Instant::now());
            *busy = Some(began);
            drop(busy);

            let distrusts_cache = reason == ProbeReason::Event || matches!(last, Some(Err(_)));
            let state = self.open_once(&mut probe).and_then(|probe| {
                // The subscription comes first, so that no card is offered while its XIDs would be
                // missed.
                if !is_subscribed {
                    self.subscribe(probe)?;
                    is_subscribed = true;
                }
                if distrusts_cache {
                    probe.clear_cache();
                }
                probe.read()
            });
            let state = state.map_err(|error| self.confirm_driver_gone(error));
            let energy = probe.as_ref().and_then(|probe| probe.gpu.total_energy_consumption().ok());
            let has_changed = last.replace(state.clone()).as_ref() != Some(&state);
            self.report(Report::Read(Reading { began, state, energy }));
            *self.busy() = None;
            if has_changed || reason > ProbeReason::Routine {
                self.context.host.wake();
            }
        }
    }

    /// Checks with NVML itself that the driver is gone. Otherwise one card could restart the worker
    /// of all cards again and again.
    fn confirm_driver_gone(&self, error: ProbeError) -> ProbeError {
        if error == ProbeError::DriverGone && self.context.nvml.device_count().is_ok() {
            return ProbeError::Other("NVML cannot read it: it has no driver".to_owned());
        }
        error
    }

    fn open_once<'a>(&self, probe: &'a mut Option<Probe>) -> Result<&'a mut Probe, ProbeError> {
        if let Some(probe) = probe {
            return Ok(probe);
        }
        let new = Probe::open(self.context.nvml, &self.context.sysfs, self.index)?;
        self.report(Report::Identified(new.identity.clone()));
        Ok(probe.insert(new))
    }

    fn subscribe(&self, probe: &Probe) -> Result<(), ProbeError> {
        let Some(set) = listen(&probe.gpu)? else {
            let id = &probe.identity.id;
            self.context
                .host
                .warn(&format!("{id} reports no events, so its XIDs will go unnoticed"));
            return Ok(());
        };
        let (waiter, gpu) = (self.clone(), Arc::clone(&probe.gpu));
        let thread = thread::Builder::new().name(format!("gpu-{}-events", self.index));
        let spawned = thread.spawn(move || waiter.wait(&gpu, set));
        spawned
            .map(drop)
            .map_err(|error| ProbeError::Other(format!("it cannot be watched: {error}")))
    }

    /// Waits for events forever. A failed wait raises no fault, because another card may have
    /// caused the error. It triggers a probe instead.
    fn wait(&self, gpu: &Gpu, mut set: EventSet<'static>) {
        let mut is_failing = false;
        // The spare set is made before the last wait on the old set, so that one of the two gets
        // each event.
        let mut spare: Option<EventSet> = None;
        loop {
            match raw::wait(self.context.nvml, &set, WAIT_MS) {
                Ok(event) => self.handle_event(&event),
                Err(NvmlError::Timeout) => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        let index = self.index;
                        self.context
                            .host
                            .warn(&format!("cannot wait for the events of GPU {index}: {error}"));
                        self.send_request(ProbeReason::Event);
                    }
                    match spare.take() {
                        Some(spare) => set = spare,
                        None => spare = listen(gpu).ok().flatten(),
                    }
                    thread::sleep(RETRY_DELAY);
                    continue;
                }
            }
            (is_failing, spare) = (false, None);
        }
    }

    fn handle_event(&self, event: &c::nvmlEventData_t) {
        let kind = match u32::try_from(event.eventType) {
            Ok(c::nvmlEventTypeXidCriticalError)
                if self.context.ignored_xids.contains(&event.eventData) =>
            {
                return;
            }
            Ok(c::nvmlEventTypeXidCriticalError) => FaultEventKind::Xid(event.eventData),
            Ok(c::nvmlEventTypeDoubleBitEccError) => FaultEventKind::Ecc,
            _ => return self.send_request(ProbeReason::Event),
        };
        let instance = |id: u32| Some(id).filter(|id| *id != u32::MAX);
        self.report(Report::FaultEvent(FaultEvent {
            at: Instant::now(),
            kind,
            gpu_instance: instance(event.gpuInstanceId),
            compute_instance: instance(event.computeInstanceId),
        }));
        self.context.host.wake();
        self.send_request(ProbeReason::Event);
    }
}

/// Subscribes to the card's events, or returns `None` if it has none. Each card has its own event
/// set, because an error spoils a whole set.
fn listen(gpu: &Gpu) -> Result<Option<EventSet<'static>>, NvmlError> {
    let types =
        permitted(raw::event_types(gpu))?.unwrap_or(0) & u64::from(FAULT_EVENTS | PROBE_EVENTS);
    if types == 0 {
        return Ok(None);
    }
    let set = gpu.nvml().create_event_set()?;
    Ok(permitted(raw::register(gpu, types, &set))?.map(|()| set))
}
