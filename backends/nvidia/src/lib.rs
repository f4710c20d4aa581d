//! This is the backend for NVIDIA GPUs and their MIG devices. It runs in a worker process, reads
//! the cards through NVML, and returns snapshots and container edits to the daemon.

mod card;
mod cards;
mod describe;
mod driver;
mod edits;
mod health;
pub mod mps;
mod nvml;
mod platform;

use std::sync::Arc;
use std::time::Instant;

use devplug_sdk::{
    Backend, Description, DeviceId, DoctorCheck, EditsRequest, Error, ExtendedEdits,
    ExtendedEditsRequest, Host, ResourceEdits, ScanRequest, Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use edits::{EditBuilder, Target};
use platform::Platform;

/// Finds NVIDIA's GPUs.
pub struct Nvidia {
    platform: Platform,
    edit_builder: EditBuilder,
}

impl Backend for Nvidia {
    /// By default this is three minutes, in which the driver can start 16 cards at 10 s each.
    const OPEN_TIMEOUT_FACTOR: u32 = 18;

    fn describe() -> Description {
        describe::description()
    }

    fn doctor_check() -> Option<DoctorCheck> {
        Some(nvml::library::doctor_check())
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let deadline = Instant::now() + (Self::OPEN_TIMEOUT_FACTOR - 1) * setup.timeout;
        let sysfs = Sysfs::open(&setup.sysfs_root)?;
        let (platform, root, driver) = Platform::open(&setup, &sysfs, Arc::clone(&host), deadline)?;
        Ok(Self { platform, edit_builder: EditBuilder::new(setup, root, driver, sysfs, host) })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        self.edit_builder.begin_scan(cards::is_due(&request));
        match &mut self.platform {
            Platform::Nvml(cards) => cards.scan(request),
            Platform::Single(device) => {
                Ok(Snapshot { devices: vec![(**device).clone()], ..Default::default() })
            }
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
