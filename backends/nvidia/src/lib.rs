//! This is the backend for NVIDIA GPUs and their MIG devices. It runs in a worker process, reads
//! the cards through NVML, and returns snapshots and container edits to the daemon.
//!
//! A scan never waits for a card. It reports what the cards' threads last read and asks them to
//! probe again, and a thread that finds a change asks for the next scan.

mod card;
mod describe;
mod edits;
mod health;
mod nvml;
mod root;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use devplug_sdk::{
    Backend, Description, DeviceId, DoctorCheck, EditsRequest, Error, Event, Host, PciAddress,
    ResourceEdits, ScanRequest, Setup, Snapshot, Value,
};
use devplug_sysfs::{BackgroundReader, Sysfs};

use card::Card;
use edits::{EditBuilder, EditOptions};
use nvml::count::CountChanged;
use nvml::library::{self, Library};
use nvml::watchdog::ProbeWatchdog;
use nvml::{Identity, MigDevice, ProbeError, Report, Watcher, WatcherContext};
use root::Root;

/// Finds GPUs through NVML.
pub struct Nvidia {
    root: Root,
    library: Library,
    context: Arc<WatcherContext>,
    reports: mpsc::Receiver<(usize, Report)>,
    /// The cards, in the order of NVML's indexes.
    cards: Vec<Card>,
    edit_builder: EditBuilder,
    /// The cards that were bound to the kernel driver when NVML was opened.
    bindings: Vec<(PciAddress, Option<u64>)>,
    /// A card counts as hung if one probe takes longer than this.
    probe_timeout: Duration,
    watchdog: ProbeWatchdog,
    count_changed: BackgroundReader<CountChanged>,
    /// The reason why NVML must be opened again. NVML shows the driver and the cards only as they
    /// were when it was opened.
    reopen_error: Option<Error>,
    has_warned: bool,
}

impl Backend for Nvidia {
    fn describe() -> Description {
        describe::description()
    }

    fn doctor_check() -> Option<DoctorCheck> {
        Some(library::doctor_check())
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let final_deadline = Instant::now() + 5 * setup.timeout;
        let ignored_xids = match setup.options.get("ignore_xids").map(Value::items) {
            Some(xids) => xids.iter().filter_map(|xid| xid.as_integer()?.try_into().ok()).collect(),
            None => health::xid::IGNORED_BY_DEFAULT.into(),
        };
        let (root, sysfs) = (Root::new(&setup), Sysfs::open(&setup.sysfs_root)?);
        let library = Library::load(&root)?;
        // The bindings are read after NVML is opened, because opening it can load the kernel
        // module.
        let bindings = bindings(&sysfs);
        let (nvml, (sender, reports)) = (library.nvml, mpsc::channel());
        let context = Arc::new(WatcherContext {
            nvml,
            sysfs: sysfs.clone(),
            ignored_xids,
            host,
            reports: sender,
        });
        let count = nvml.device_count().map_err(library::open_error)?;
        let cards = (0..count).map(|index| Watcher::start(&context, index).map(Card::new));
        let mut cards: Vec<Card> = cards.collect::<Result<_, _>>().map_err(Error::failed)?;

        // Sleeping cards wake one after another, so each card's first answer extends the deadline.
        let probe_timeout = setup.timeout / 2;
        let mut deadline = Instant::now() + probe_timeout;
        while cards.iter().any(|card| card.reading.is_none())
            && let Some(left) = deadline.min(final_deadline).checked_duration_since(Instant::now())
            && let Ok((index, report)) = reports.recv_timeout(left)
        {
            if cards[index].reading.is_none() && !matches!(report, Report::FaultEvent(_)) {
                deadline = Instant::now() + probe_timeout;
            }
            cards[index].apply(report);
        }
        let watchers = cards.iter().map(|card| card.watcher.clone()).collect();
        let watchdog = ProbeWatchdog::start(watchers, probe_timeout, Arc::clone(&context.host))
            .map_err(Error::failed)?;
        // No scan waits for the count.
        let count_changed = BackgroundReader::new(
            CountChanged { nvml, expected: count },
            Arc::clone(&context.host),
            Duration::ZERO,
        );
        let edit_builder = EditBuilder::new(setup, root.clone(), sysfs);
        Ok(Self {
            root,
            library,
            context,
            reports,
            cards,
            edit_builder,
            bindings,
            probe_timeout,
            watchdog,
            count_changed,
            reopen_error: None,
            has_warned: false,
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let is_busy =
            |card: &Card| card.watcher.busy_for().is_some_and(|busy| busy <= self.probe_timeout);
        let is_settled = !self.cards.iter().any(is_busy);
        while let Ok((index, report)) = self.reports.try_recv() {
            self.cards[index].apply(report);
        }
        let mut snapshot = Snapshot::default();
        self.cards.iter_mut().for_each(|card| {
            card.update_faults(&request.faults, self.probe_timeout, &mut snapshot)
        });
        for (index, card) in self.cards.iter().enumerate() {
            snapshot.devices.extend(card.devices(index, &self.cards));
        }

        if let Some(error) = &self.reopen_error {
            // The daemon must get the last faults before the error, such as the fault of a card
            // that was removed.
            if is_settled && snapshot.raise.iter().all(|fault| request.faults.contains(fault)) {
                return Err(error.clone());
            } else if is_settled {
                self.context.host.wake();
            }
            return Ok(snapshot);
        }
        let is_due = request.full || request.events.iter().any(is_nvidia_uevent);
        self.reopen_error = self.detect_change(is_due);
        if is_due || self.reopen_error.is_some() {
            self.edit_builder.refresh();
            for card in &self.cards {
                card.watcher
                    .request_probe(self.reopen_error.is_some() || card.health.has_open_faults());
            }
            self.watchdog.arm();
        }
        if self.reopen_error.is_some() {
            self.context.host.wake();
        }
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let options = EditOptions::new(&request);
        if let Some(warning) = self.edit_builder.missing_uvm_warning(&options)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            self.context.host.warn(warning);
        }
        let devices = request.devices.iter().map(|id| {
            let found = self.find(id).ok_or_else(|| Error::failed("it is gone"));
            let edits = found.and_then(|(card, mig_device)| {
                self.edit_builder.device(&options, card, mig_device)
            });
            (id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits {
            common: self.edit_builder.common(&options, &self.library)?,
            devices: devices.collect(),
        })
    }
}

impl Nvidia {
    /// Returns an error if the driver or the set of cards has changed since NVML was opened. It
    /// examines the host only if `is_due` is set.
    fn detect_change(&mut self, is_due: bool) -> Option<Error> {
        let reopen = |why: &str| Some(Error::Waiting(format!("{why}; opening NVML again")));
        let is_gone =
            self.cards.iter().any(|card| card.probe_error() == Some(&ProbeError::DriverGone));
        if is_gone || (is_due && self.library.is_replaced(&self.root)) {
            return reopen("the NVIDIA driver has changed");
        }
        let is_rebound = is_due && bindings(&self.context.sysfs) != self.bindings;
        self.count_changed.begin_scan();
        if is_rebound || self.count_changed.peek(&()) == Some(&true) {
            return reopen("a GPU has come or gone");
        }
        match self.count_changed.running_for(&()) {
            Some(time) if time > self.probe_timeout => {
                return Some(Error::failed("the NVIDIA driver does not answer"));
            }
            None if is_due => {
                self.count_changed.retain(|_| false);
                self.count_changed.get(());
                self.count_changed.fetch();
            }
            _ => {}
        }
        None
    }

    fn find(&self, id: &DeviceId) -> Option<(&Identity, Option<&MigDevice>)> {
        self.cards.iter().find_map(|card| {
            let mig_device = card.mig_devices().iter().find(|mig_device| mig_device.id == *id);
            Some((
                card.identity.as_ref().filter(|own| mig_device.is_some() || own.id == *id)?,
                mig_device,
            ))
        })
    }
}

fn bindings(sysfs: &Sysfs) -> Vec<(PciAddress, Option<u64>)> {
    let cards = sysfs.pci_devices_of("nvidia").unwrap_or_default();
    cards.iter().map(|card| (card.address(), card.binding())).collect()
}

fn is_nvidia_uevent(event: &Event) -> bool {
    matches!(event, Event::Uevent(keys) if keys.get("PCI_ID").is_some_and(|id| id.starts_with("10DE:")))
}
