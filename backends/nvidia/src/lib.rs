//! This is the backend for NVIDIA GPUs and their MIG devices. It runs in a worker process, reads
//! the cards through NVML, and returns snapshots and container edits to the daemon.

mod card;
mod cards;
mod describe;
mod driver;
mod edits;
mod health;
mod labels;
mod mps;
mod nvml;
mod platform;

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use devplug_sdk::{
    Backend, Description, DeviceId, DoctorCheck, EditsRequest, Error, ExtendedEdits,
    ExtendedEditsRequest, Host, Labeller, Labels, LabelsRequest, ResourceEdits, ScanRequest, Setup,
    Snapshot,
};
use devplug_sysfs::Sysfs;

use edits::{EditBuilder, Target};
use labels::Machine;
use platform::Platform;

/// The note that keeps the value of the label `gfd.timestamp`.
const TIMESTAMP: &str = "timestamp";

/// Finds NVIDIA's GPUs.
pub struct Nvidia {
    platform: Platform,
    edit_builder: EditBuilder,
    machine: Machine,
}

impl Nvidia {
    fn labels(&mut self, request: LabelsRequest) -> Result<Labels, Error> {
        let (cards, single) = match &self.platform {
            Platform::Nvml(cards) => (cards.all(), None),
            Platform::Single(device) => (&[][..], Some(&device.id)),
        };
        match cards.iter().all(|card| card.reading.is_some()) {
            true => Ok(labels::labels(&self.machine, cards, single, &request.entries)),
            false => Err(Error::Waiting("NVML has not answered for every GPU yet".to_owned())),
        }
    }
}

impl Backend for Nvidia {
    /// By default this is three minutes, in which the driver can start 16 cards at 10 s each.
    const OPEN_TIMEOUT_FACTOR: u32 = 18;
    const LABELS: Option<Labeller<Self>> = Some(Self::labels);

    fn describe() -> Description {
        describe::description()
    }

    fn doctor_check() -> Option<DoctorCheck> {
        Some(nvml::library::doctor_check())
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let deadline = Instant::now() + (Self::OPEN_TIMEOUT_FACTOR - 1) * setup.timeout;
        let sysfs = Sysfs::open(&setup.sysfs_root)?;
        let (platform, edit_builder) = Platform::open(&setup, &sysfs, host, deadline)?;
        let mut machine = Machine { product: sysfs.product_name(), ..Machine::default() };
        if let Platform::Nvml(cards) = &platform {
            machine.driver_version = Some(cards.library.version.clone());
            machine.cuda_version = cards.library.cuda_version;
        }
        Ok(Self { platform, machine, edit_builder })
    }

    fn scan(&mut self, mut request: ScanRequest) -> Result<Snapshot, Error> {
        let now = || UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().to_string();
        self.machine.timestamp = request.notes.entry(TIMESTAMP.into()).or_insert_with(now).clone();
        self.edit_builder.begin_scan(match &self.platform {
            Platform::Nvml(cards) => cards.is_outdated(&request),
            Platform::Single(_) => cards::is_due(&request),
        });
        match &mut self.platform {
            Platform::Nvml(cards) => cards.scan(request),
            Platform::Single(device) => Ok(Snapshot {
                devices: vec![(**device).clone()],
                notes: request.notes,
                ..Default::default()
            }),
        }
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        Ok(self.extended_edits(ExtendedEditsRequest::new(request, 1))?.edits)
    }

    fn extended_edits(&mut self, request: ExtendedEditsRequest) -> Result<ExtendedEdits, Error> {
        self.edit_builder.edits(&request, |id: &DeviceId| match &self.platform {
            Platform::Nvml(cards) => {
                let (card, mig_device) = cards.find(id)?;
                Some(Target::Card {
                    card: card.identity.as_ref()?,
                    memory: card.memory(),
                    mig_device,
                })
            }
            Platform::Single(device) => (device.id == *id).then_some(Target::Single),
        })
    }
}
