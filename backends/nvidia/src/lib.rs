//! The backend for NVIDIA GPUs and their MIG slices.
//!
//! A scan never waits for a card. It reports what the cards' threads last read and asks them to look
//! again, and a thread that finds a change asks for the next scan.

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
use edits::{Supplies, Wishes};
use nvml::count::CountChanged;
use nvml::library::{self, Library};
use nvml::sentry::Sentry;
use nvml::{Identity, Report, Shared, Slice, Trouble, Watcher};
use root::Root;

/// Finds GPUs through NVML.
pub struct Nvidia {
    root: Root,
    library: Library,
    shared: Arc<Shared>,
    reports: mpsc::Receiver<(usize, Report)>,
    /// By NVML's index.
    cards: Vec<Card>,
    supplies: Supplies,
    /// The kernel driver's cards when NVML was opened.
    bindings: Vec<(PciAddress, Option<u64>)>,
    /// How long one card may take.
    patience: Duration,
    sentry: Sentry,
    count_changed: BackgroundReader<CountChanged>,
    /// Why NVML must be opened afresh. It shows the driver and the cards only as they were then.
    outdated: Option<Error>,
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
        let last_chance = Instant::now() + 5 * setup.timeout;
        let ignored_xids = match setup.options.get("ignore_xids").map(Value::items) {
            Some(xids) => xids.iter().filter_map(|xid| xid.as_integer()?.try_into().ok()).collect(),
            None => health::xid::HARMLESS.into(),
        };
        let (root, sysfs) = (Root::new(&setup), Sysfs::open(&setup.sysfs_root)?);
        let library = Library::load(&root)?;
        // Not before, since opening NVML can load the kernel module.
        let bindings = bindings(&sysfs);
        let (nvml, (sender, reports)) = (library.nvml, mpsc::channel());
        let shared =
            Arc::new(Shared { nvml, sysfs: sysfs.clone(), ignored_xids, host, reports: sender });
        let count = nvml.device_count().map_err(library::explain)?;
        let cards = (0..count).map(|index| Watcher::start(&shared, index).map(Card::new));
        let mut cards: Vec<Card> = cards.collect::<Result<_, _>>().map_err(Error::failed)?;

        // Sleeping cards wake one after another, so each one's first answer renews the patience.
        let patience = setup.timeout / 2;
        let mut deadline = Instant::now() + patience;
        while cards.iter().any(|card| card.reading.is_none())
            && let Some(left) = deadline.min(last_chance).checked_duration_since(Instant::now())
            && let Ok((index, report)) = reports.recv_timeout(left)
        {
            if cards[index].reading.is_none() && !matches!(report, Report::Alarm(_)) {
                deadline = Instant::now() + patience;
            }
            cards[index].take(report);
        }
        let watchers = cards.iter().map(|card| card.watcher.clone()).collect();
        let sentry =
            Sentry::start(watchers, patience, Arc::clone(&shared.host)).map_err(Error::failed)?;
        // No scan waits for the count.
        let count_changed = BackgroundReader::new(
            CountChanged { nvml, expected: count },
            Arc::clone(&shared.host),
            Duration::ZERO,
        );
        let supplies = Supplies::new(setup, root.clone(), sysfs);
        Ok(Self {
            root,
            library,
            shared,
            reports,
            cards,
            supplies,
            bindings,
            patience,
            sentry,
            count_changed,
            outdated: None,
            has_warned: false,
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let is_busy =
            |card: &Card| card.watcher.busy_for().is_some_and(|busy| busy <= self.patience);
        let is_settled = !self.cards.iter().any(is_busy);
        while let Ok((index, report)) = self.reports.try_recv() {
            self.cards[index].take(report);
        }
        let mut snapshot = Snapshot::default();
        self.cards
            .iter_mut()
            .for_each(|card| card.judge(&request.faults, self.patience, &mut snapshot));
        for (index, card) in self.cards.iter().enumerate() {
            snapshot.devices.extend(card.devices(index, &self.cards));
        }

        if let Some(error) = &self.outdated {
            // The core must have the last faults first, such as that of a card that left.
            if is_settled && snapshot.raise.iter().all(|fault| request.faults.contains(fault)) {
                return Err(error.clone());
            } else if is_settled {
                self.shared.host.wake();
            }
            return Ok(snapshot);
        }
        let is_due = request.full || request.events.iter().any(is_of_a_card);
        self.outdated = self.change(is_due);
        if is_due || self.outdated.is_some() {
            self.supplies.refresh();
            for card in &self.cards {
                card.watcher.ask(self.outdated.is_some() || card.health.is_waiting());
            }
            self.sentry.alert();
        }
        if self.outdated.is_some() {
            self.shared.host.wake();
        }
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let wishes = Wishes::new(&request);
        if let Some(warning) = self.supplies.shortfall(&wishes)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            self.shared.host.warn(warning);
        }
        let devices = request.devices.iter().map(|id| {
            let found = self.find(id).ok_or_else(|| Error::failed("it is gone"));
            let edits = found.and_then(|(card, slice)| self.supplies.device(&wishes, card, slice));
            (id.clone(), edits.map_err(|error| error.to_string()))
        });
        Ok(ResourceEdits {
            common: self.supplies.common(&wishes, &self.library)?,
            devices: devices.collect(),
        })
    }
}

impl Nvidia {
    /// What has changed under the open NVML. It looks at the host only if that `is_due`.
    fn change(&mut self, is_due: bool) -> Option<Error> {
        let afresh = |why: &str| Some(Error::Waiting(format!("{why}; opening NVML afresh")));
        let is_gone = self.cards.iter().any(|card| card.trouble() == Some(&Trouble::DriverGone));
        if is_gone || (is_due && self.library.is_replaced(&self.root)) {
            return afresh("the NVIDIA driver has changed");
        }
        let is_rebound = is_due && bindings(&self.shared.sysfs) != self.bindings;
        self.count_changed.begin_scan();
        if is_rebound || self.count_changed.peek(&()) == Some(&true) {
            return afresh("a GPU has come or gone");
        }
        match self.count_changed.running_for(&()) {
            Some(time) if time > self.patience => {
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

    fn find(&self, id: &DeviceId) -> Option<(&Identity, Option<&Slice>)> {
        self.cards.iter().find_map(|card| {
            let slice = card.slices().iter().find(|slice| slice.id == *id);
            Some((card.identity.as_ref().filter(|own| slice.is_some() || own.id == *id)?, slice))
        })
    }
}

fn bindings(sysfs: &Sysfs) -> Vec<(PciAddress, Option<u64>)> {
    let cards = sysfs.pci_devices_of("nvidia").unwrap_or_default();
    cards.iter().map(|card| (card.address(), card.binding())).collect()
}

fn is_of_a_card(event: &Event) -> bool {
    matches!(event, Event::Uevent(keys) if keys.get("PCI_ID").is_some_and(|id| id.starts_with("10DE:")))
}
