//! This module runs a card's two threads: one probes the card on request, and one waits for its
//! events.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Instant;
use std::{io, thread};

use devplug_sdk::Host;
use devplug_sysfs::Sysfs;
use nvml_wrapper::Nvml;

use super::activity::Activity;
use super::error::{ProbeError, permitted};
use super::events::{self, FaultEvent, FaultEventKind, Notice, RELATED_EVENTS_DELAY};
use super::handle::Handle;
use super::probe::{Identity, Probe, Reading, State};
use super::raw;

/// NVML's name for the GPU of a Tegra chip contains one of these.
const INTEGRATED_MODELS: [&str; 2] = ["(nvgpu)", "NVIDIA Thor"];

/// The state that the threads of all cards share.
pub(crate) struct WatcherContext {
    pub(crate) nvml: &'static Nvml,
    pub(crate) sysfs: Sysfs,
    pub(crate) ignored_xids: Vec<u64>,
    /// Whether the probe of an integrated GPU fails with [`ProbeError::Integrated`].
    pub(crate) detects_tegra: bool,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) activity: Arc<Activity>,
    /// Each report is sent with its card's index.
    pub(crate) reports: mpsc::Sender<(usize, Report)>,
    /// Whether a scan has begun. The first one finds all earlier reports without being asked.
    pub(crate) has_scanned: AtomicBool,
    /// The watchers of the cards that events can name, by the address of the card's handle.
    pub(crate) by_handle: Mutex<BTreeMap<usize, Watcher>>,
}

pub(crate) enum Report {
    /// This report comes once, before the first successful reading.
    Identified(Identity),
    Read(Reading),
    FaultEvent(FaultEvent),
    /// The driver contained a memory error at this instant. This is reported even if its XID is
    /// ignored.
    ContainedError(Instant),
}

/// The reason for a probe. If several requests are waiting, the greatest reason counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ProbeReason {
    /// The result wakes the daemon only if it differs from the last one.
    Routine,
    /// The backend waits for the reading.
    Awaited,
    Event,
    /// The probe begins once all events of the error have arrived.
    MemoryError,
}

#[derive(Clone)]
pub(crate) struct Watcher {
    context: Arc<WatcherContext>,
    index: u32,
    requests: mpsc::Sender<ProbeReason>,
}

impl Watcher {
    /// Starts the card's probe thread, which probes once straight away.
    pub(crate) fn start(context: &Arc<WatcherContext>, index: u32) -> io::Result<Self> {
        let (requests, receiver) = mpsc::channel();
        let watcher = Self { context: Arc::clone(context), index, requests };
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

    fn send_request(&self, reason: ProbeReason) {
        self.context.activity.request_probe(self.index as usize, Instant::now());
        let _ = self.requests.send(reason);
    }

    fn report(&self, report: Report) {
        let _ = self.context.reports.send((self.index as usize, report));
    }

    fn probe(&self, requests: &mpsc::Receiver<ProbeReason>) {
        let (activity, index) = (&self.context.activity, self.index as usize);
        let (mut probe, mut is_subscribed) = (None, false);
        let mut last: Option<Result<State, ProbeError>> = None;
        while let Ok(first) = requests.recv() {
            activity.begin_call(index, Instant::now());
            let reason = requests.try_iter().fold(first, ProbeReason::max);
            if reason == ProbeReason::MemoryError {
                thread::sleep(RELATED_EVENTS_DELAY);
            }
            let began = Instant::now();
            let distrusts_cache = reason >= ProbeReason::Event || matches!(last, Some(Err(_)));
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
            let energy = probe
                .as_ref()
                .and_then(|probe| probe.gpu.next_call().total_energy_consumption().ok());
            let has_changed = last.replace(state.clone()).as_ref() != Some(&state);
            let has_answered = state.is_ok();
            // A scan that finds the card idle must also find its report.
            self.report(Report::Read(Reading { began, state, energy }));
            activity.end_probe(index, began, has_answered, Instant::now());
            let is_news = has_changed && self.context.has_scanned.load(Ordering::SeqCst);
            if is_news || reason > ProbeReason::Routine {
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
        let WatcherContext { nvml, sysfs, activity, detects_tegra, .. } = &*self.context;
        let gpu = Handle::open(nvml, self.index, activity)?;
        let model = permitted(gpu.next_call().name())?;
        let is_integrated = |model: &String| INTEGRATED_MODELS.iter().any(|m| model.contains(m));
        if *detects_tegra && model.as_ref().is_some_and(is_integrated) {
            return Err(ProbeError::Integrated);
        }
        let new = Probe::open(gpu, self.index, model, sysfs)?;
        self.by_handle().insert(raw::handle_address(&new.gpu.untimed), self.clone());
        self.report(Report::Identified(new.identity.clone()));
        Ok(probe.insert(new))
    }

    fn by_handle(&self) -> MutexGuard<'_, BTreeMap<usize, Self>> {
        self.context.by_handle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subscribe(&self, probe: &Probe) -> Result<(), ProbeError> {
        let Some(set) = events::subscribe(probe.gpu.next_call())? else {
            let id = &probe.identity.id;
            self.context
                .host
                .warn(&format!("{id} reports no events, so its XIDs will go unnoticed"));
            return Ok(());
        };
        let (waiter, gpu) = (self.clone(), Arc::clone(&probe.gpu.untimed));
        let thread = thread::Builder::new().name(format!("gpu-{}-events", self.index));
        let spawned = thread.spawn(move || events::wait(&gpu, set, |notice| waiter.notify(notice)));
        spawned
            .map(drop)
            .map_err(|error| ProbeError::Other(format!("it cannot be watched: {error}")))
    }

    /// A failed wait raises no fault. It triggers a probe instead.
    fn notify(&self, notice: Notice) {
        match notice {
            Notice::Event(handle, event) => {
                let named = self.by_handle().get(&handle).cloned();
                named.as_ref().unwrap_or(self).handle_event(event);
            }
            Notice::Failure(error) => {
                let message = format!("cannot wait for the events of GPU {}: {error}", self.index);
                self.context.host.warn(&message);
                self.send_request(ProbeReason::Event);
            }
        }
    }

    fn handle_event(&self, event: Option<FaultEvent>) {
        let Some(event) = event else { return self.send_request(ProbeReason::Event) };
        let is_contained = event.kind == FaultEventKind::CONTAINED_ERROR;
        if is_contained {
            self.report(Report::ContainedError(event.at));
        }
        if matches!(event.kind, FaultEventKind::Xid(xid) if self.context.ignored_xids.contains(&xid))
        {
            return;
        }
        self.report(Report::FaultEvent(event));
        self.send_request(match is_contained || event.kind.is_memory_error() {
            true => ProbeReason::MemoryError,
            false => ProbeReason::Event,
        });
        self.context.host.wake();
    }
}
