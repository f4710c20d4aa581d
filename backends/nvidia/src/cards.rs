//! This module scans the cards that NVML manages.
//!
//! A scan never waits for a card. It reports what the cards' threads last read and asks them to
//! probe again, and a thread that finds a change asks for the next scan.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use devplug_sdk::{DeviceId, Error, Event, Host, PciAddress, ScanRequest, Setup, Snapshot, Value};
use devplug_sysfs::{BackgroundReader, Sysfs};

use crate::card::Card;
use crate::health;
use crate::nvml::activity::{Activity, Responsiveness};
use crate::nvml::count::CountChanged;
use crate::nvml::library::{self, Library};
use crate::nvml::watchdog::ProbeWatchdog;
use crate::nvml::{MigDevice, ProbeError, Recovery, Report, Watcher, WatcherContext};

const IMEX_WARNING: &str = "the driver asks that the IMEX domain be recovered, so programs cannot \
    share memory with other nodes; start nvidia-imex again";

/// The first scan does not repeat what was read while opening, if that began less than this long ago.
const FRESH_FOR: Duration = Duration::from_millis(100);

pub(crate) struct Cards {
    pub(crate) library: Library,
    context: Arc<WatcherContext>,
    reports: mpsc::Receiver<(usize, Report)>,
    /// The cards, in the order of NVML's indexes.
    cards: Vec<Card>,
    /// The cards that were bound to the kernel driver when NVML was opened.
    bindings: Vec<(PciAddress, Option<u64>)>,
    watchdog: ProbeWatchdog,
    count_changed: BackgroundReader<CountChanged>,
    /// The reason why NVML must be opened again. NVML shows the driver and the cards only as they
    /// were when it was opened.
    reopen_error: Option<Error>,
    is_imex_down: bool,
    /// When the first probes began, until the first scan.
    opened: Option<Instant>,
}

impl Cards {
    /// Starts the cards' threads, which begin their first probes.
    pub(crate) fn open(
        library: Library,
        setup: &Setup,
        sysfs: Sysfs,
        host: Arc<dyn Host>,
    ) -> Result<Self, Error> {
        let ignored_xids = match setup.options.get("ignore_xids").map(Value::items) {
            Some(xids) => xids.iter().filter_map(|xid| xid.as_integer()?.try_into().ok()).collect(),
            None => health::xid::IGNORED_BY_DEFAULT.into(),
        };
        // The bindings are read after NVML is opened, because opening it can load the kernel
        // module.
        let bindings = bindings(&sysfs);
        let (nvml, (sender, reports)) = (library.nvml, mpsc::channel());
        let count = nvml.device_count().map_err(library::open_error)?;
        let activity = Arc::new(Activity::new(count as usize, setup.timeout));
        let context = Arc::new(WatcherContext {
            nvml,
            sysfs,
            ignored_xids,
            detects_tegra: setup.options.get("platform") != Some(&"nvml".into()),
            host: Arc::clone(&host),
            activity: Arc::clone(&activity),
            reports: sender,
            has_scanned: false.into(),
            by_handle: Default::default(),
        });
        let opened = Some(Instant::now());
        let cards = (0..count).map(|index| Watcher::start(&context, index).map(Card::new));
        Ok(Self {
            cards: cards.collect::<Result<_, _>>().map_err(Error::failed)?,
            watchdog: ProbeWatchdog::start(activity, Arc::clone(&host)).map_err(Error::failed)?,
            // No scan waits for the count.
            count_changed: BackgroundReader::new(
                CountChanged { nvml, expected: count },
                host,
                Duration::ZERO,
            ),
            library,
            context,
            reports,
            bindings,
            reopen_error: None,
            is_imex_down: false,
            opened,
        })
    }

    /// Without persistence mode the driver starts the cards one after another, and each takes
    /// seconds. After a reboot, a card that the first list lacks costs its pod, so this waits for
    /// as long as cards keep answering, until `deadline` at most.
    pub(crate) fn await_first_readings(&mut self, timeout: Duration, deadline: Instant) {
        let activity = Arc::clone(&self.context.activity);
        let (mut last_answer, mut patience) = (Instant::now(), None);
        while self.cards.iter().any(|card| card.reading.is_none()) {
            let now = Instant::now();
            let is_answering = activity.of_all(now).contains(&Responsiveness::Probing);
            let is_awaited = now < last_answer + patience.unwrap_or(activity.stall_timeout);
            if now > deadline || !(is_answering || is_awaited) {
                return;
            }
            let Ok((index, report)) = self.reports.recv_timeout(timeout / 10) else { continue };
            if self.cards[index].reading.is_none() && matches!(report, Report::Read(_)) {
                patience = patience.max(Some(timeout.max(2 * last_answer.elapsed())));
                last_answer = Instant::now();
            }
            self.cards[index].apply(report);
        }
    }

    pub(crate) fn all(&self) -> &[Card] {
        &self.cards
    }

    /// Returns whether one of the GPUs is part of a Tegra chip.
    pub(crate) fn has_integrated_gpu(&self) -> bool {
        self.cards.iter().any(|card| card.probe_error() == Some(&ProbeError::Integrated))
    }

    pub(crate) fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        self.context.has_scanned.store(true, Ordering::SeqCst);
        let responsiveness = self.context.activity.of_all(Instant::now());
        while let Ok((index, report)) = self.reports.try_recv() {
            self.cards[index].apply(report);
        }
        let mut snapshot = Snapshot { notes: request.notes.clone(), ..Default::default() };
        for (card, responsiveness) in self.cards.iter_mut().zip(&responsiveness) {
            card.update_faults(&request.faults, *responsiveness, &mut snapshot);
        }
        for (index, card) in self.cards.iter().enumerate() {
            snapshot.devices.extend(card.devices(index, &self.cards));
        }
        self.warn_of_imex();

        if let Some(error) = &self.reopen_error {
            // The daemon must get the last faults before the error, such as the fault of a card
            // that was removed.
            if responsiveness.contains(&Responsiveness::Probing) {
                self.watchdog.arm();
            } else if snapshot.raise.iter().all(|fault| request.faults.contains(fault)) {
                return Err(error.clone());
            } else {
                self.context.host.wake();
            }
            return Ok(snapshot);
        }
        let (is_due, is_outdated) = (is_due(&request), self.is_outdated(&request));
        self.opened = None;
        // A call for any card wakes all of them.
        let may_poll = is_outdated && !self.has_suspended_card();
        // The worker may have opened before the daemon listened for events, so even the first scan
        // looks for a card that has come or gone.
        self.reopen_error = self.detect_change(is_due, may_poll);
        self.request_probes(is_due, may_poll, &responsiveness);
        if self.reopen_error.is_some() {
            self.context.host.wake();
        }
        Ok(snapshot)
    }

    /// Returns whether this scan has to probe the cards and check the driver's files again.
    pub(crate) fn is_outdated(&self, request: &ScanRequest) -> bool {
        let is_fresh = self.opened.is_some_and(|opened| opened.elapsed() < FRESH_FOR);
        is_due(request) && !(is_fresh && request.events.is_empty())
    }

    fn request_probes(&self, is_due: bool, may_poll: bool, responsiveness: &[Responsiveness]) {
        let activity = &self.context.activity;
        for (index, card) in self.cards.iter().enumerate() {
            // An answer for this card would show that an overdue card hangs by itself.
            let is_needed = |other: &Responsiveness| match other {
                Responsiveness::Overdue(due) => activity.is_unprobed_since(index, *due),
                _ => false,
            };
            let is_awaited = self.reopen_error.is_some()
                || (is_due && card.health.has_open_faults())
                || responsiveness.iter().any(is_needed);
            if is_awaited || may_poll {
                card.watcher.request_probe(is_awaited);
            }
        }
        if activity.has_open_probe() {
            self.watchdog.arm();
        }
    }

    fn has_suspended_card(&self) -> bool {
        let mut addresses = self.cards.iter().filter_map(|card| card.identity.as_ref()?.address);
        addresses.any(|address| self.context.sysfs.pci_device(address).is_suspended())
    }

    fn warn_of_imex(&mut self) {
        let is_down =
            self.cards.iter().any(|card| card.recovery() == Some(Recovery::RecoverImexDomain));
        if !std::mem::replace(&mut self.is_imex_down, is_down) && is_down {
            self.context.host.warn(IMEX_WARNING);
        }
    }

    /// Returns an error if the driver or the set of cards has changed since NVML was opened. It
    /// examines the host only if `is_due` is set, and calls NVML only if `may_poll` is set.
    fn detect_change(&mut self, is_due: bool, may_poll: bool) -> Option<Error> {
        let reopen = |why: &str| Some(Error::Waiting(format!("{why}; opening NVML again")));
        let is_gone =
            self.cards.iter().any(|card| card.probe_error() == Some(&ProbeError::DriverGone));
        if is_gone || (is_due && self.library.is_replaced()) {
            return reopen("the NVIDIA driver has changed");
        }
        let is_rebound = is_due && bindings(&self.context.sysfs) != self.bindings;
        self.count_changed.begin_scan();
        if is_rebound || self.count_changed.peek(&()) == Some(&true) {
            return reopen("a GPU has come or gone");
        }
        match self.count_changed.running_for(&()) {
            Some(time) if time > self.context.activity.stall_timeout => {
                return Some(Error::failed("the NVIDIA driver does not answer"));
            }
            None if may_poll => {
                self.count_changed.retain(|_| false);
                self.count_changed.get(());
                self.count_changed.fetch();
            }
            _ => {}
        }
        None
    }

    /// Returns the card with this ID, or the card and the MIG device with this ID. A card that has
    /// never been read is not found.
    pub(crate) fn find(&self, id: &DeviceId) -> Option<(&Card, Option<&MigDevice>)> {
        self.cards.iter().filter(|card| card.has_been_read()).find_map(|card| {
            let mig_device = card.mig_devices().iter().find(|mig_device| mig_device.id == *id);
            let is_named = card.identity.as_ref().is_some_and(|own| own.id == *id);
            (is_named || mig_device.is_some()).then_some((card, mig_device))
        })
    }
}

/// Returns whether a scan should look at the host again, and not only collect reports.
pub(crate) fn is_due(request: &ScanRequest) -> bool {
    request.full || request.events.iter().any(is_nvidia_uevent)
}

fn bindings(sysfs: &Sysfs) -> Vec<(PciAddress, Option<u64>)> {
    let cards = sysfs.pci_devices_of("nvidia").unwrap_or_default();
    cards.iter().map(|card| (card.address(), card.binding())).collect()
}

fn is_nvidia_uevent(event: &Event) -> bool {
    matches!(event, Event::Uevent(keys) if keys.get("PCI_ID").is_some_and(|id| id.starts_with("10DE:")))
}
