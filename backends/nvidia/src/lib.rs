//! The backend for NVIDIA GPUs.

mod card;
mod library;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use devplug_sdk::{
    Backend, DefaultResource, Description, Device, Edits, EditsRequest, Error, Fault, Field, Host,
    Kind, Merge, ResourceEdits, ScanRequest, Setup, Snapshot, Value, Variable,
};
use devplug_sysfs::Sysfs;

use card::{Report, Shared};

/// These come from a program's own mistakes and leave the card well.
const HARMLESS_XIDS: [u64; 6] = [13, 31, 43, 45, 68, 109];
/// At the start, cards are waited for until none has answered for this long.
const PATIENCE: Duration = Duration::from_secs(3);

/// Finds GPUs through NVML. Each card has a thread, so that one that hangs holds up no other.
pub struct Nvidia {
    shared: Arc<Shared>,
    reports: mpsc::Receiver<Report>,
    /// By NVML's index.
    cards: BTreeMap<u32, Card>,
    faults: Vec<Fault>,
}

enum Card {
    /// Its thread is reading it. It is withheld for this reason meanwhile.
    Reading(String),
    /// It could not be read, and the next scan tries again.
    Unreadable(String),
    /// Its thread waits for events.
    Read(Device),
}

impl Backend for Nvidia {
    fn describe() -> Description {
        Description {
            options: vec![
                Field::new(
                    "driver_root",
                    Kind::Path,
                    "Where this process sees the root that the driver is installed in.",
                ),
                Field::list("ignore_xids", Kind::Integer, "The XIDs that leave a card healthy."),
            ],
            attributes: vec![
                Field::new("kind", Kind::String, "`gpu`."),
                Field::new("index", Kind::Integer, "The card's number in `nvidia-smi`."),
                Field::new("uuid", Kind::String, "The card's UUID, which is its ID too."),
                Field::new("model", Kind::String, "The product's name."),
                Field::new("memory", Kind::Size, "The card's total memory."),
                Field::new("compute_capability", Kind::Version, "Its CUDA compute capability."),
                Field::new("pci_address", Kind::PciAddress, "The card's address."),
                Field::new("numa_node", Kind::Integer, "The card's NUMA node."),
            ],
            default_resources: vec![DefaultResource {
                name: "nvidia.com/gpu".to_owned(),
                matches: vec![("kind".to_owned(), "gpu".into())],
            }],
            ..Description::default()
        }
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let root = setup.options.get("driver_root").and_then(Value::as_str).unwrap_or("/");
        let ignored_xids = match setup.options.get("ignore_xids") {
            Some(list) => {
                list.items().iter().filter_map(|xid| xid.as_integer()?.try_into().ok()).collect()
            }
            None => HARMLESS_XIDS.into(),
        };
        let (sender, reports) = mpsc::channel();
        let (nvml, sysfs) = (library::load(Path::new(root))?, Sysfs::open(setup.sysfs_root)?);
        let shared = Arc::new(Shared { nvml, sysfs, ignored_xids, host, reports: sender });
        let mut backend = Self { shared, reports, cards: BTreeMap::new(), faults: Vec::new() };
        backend.read_cards()?;
        while backend.cards.values().any(|card| matches!(card, Card::Reading(_)))
            && let Ok(report) = backend.reports.recv_timeout(PATIENCE)
        {
            backend.take(report);
        }
        Ok(backend)
    }

    fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
        while let Ok(report) = self.reports.try_recv() {
            self.take(report);
        }
        self.read_cards()?;
        let devices = self.cards.iter().map(|(index, card)| match card {
            Card::Read(device) => device.clone(),
            Card::Reading(reason) | Card::Unreadable(reason) => card::nameless(*index, reason),
        });
        Ok(Snapshot {
            devices: devices.collect(),
            raise: std::mem::take(&mut self.faults),
            ..Snapshot::default()
        })
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let mut edits = ResourceEdits::default();
        for id in request.devices {
            let env = vec![Variable::new("NVIDIA_VISIBLE_DEVICES", id.as_str(), Merge::Join)?];
            edits.devices.insert(id, Ok(Edits { env, ..Edits::default() }));
        }
        Ok(edits)
    }
}

impl Nvidia {
    /// Starts a thread for each card that has none. Its one NVML call also shows a stuck driver.
    fn read_cards(&mut self) -> Result<(), Error> {
        for index in 0..self.shared.nvml.device_count().map_err(library::explain)? {
            let reason = match self.cards.get(&index) {
                None => "NVML does not answer for it".to_owned(),
                Some(Card::Unreadable(reason)) => reason.clone(),
                Some(_) => continue,
            };
            card::spawn(Arc::clone(&self.shared), index).map_err(Error::failed)?;
            self.cards.insert(index, Card::Reading(reason));
        }
        Ok(())
    }

    fn take(&mut self, report: Report) {
        match report {
            Report::Read(index, device) => drop(self.cards.insert(index, Card::Read(device))),
            Report::Unreadable(index, reason) => {
                drop(self.cards.insert(index, Card::Unreadable(reason)))
            }
            Report::Fault(fault) => self.faults.push(fault),
        }
    }
}
