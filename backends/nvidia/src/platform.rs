//! This module tells the kind of machine: one whose cards NVML manages, a Tegra board, or WSL 2.
//! The last two have one device, under the ID that NVIDIA's plugin gives it.

use std::fs;
use std::sync::Arc;
use std::time::Instant;

use devplug_sdk::{Device, DeviceId, Error, Host, Setup, Value};
use devplug_sysfs::{PciDevice, Sysfs};

use crate::cards::Cards;
use crate::driver::root::Root;
use crate::driver::{Driver, layout};
use crate::edits::{EditBuilder, TEGRA_RELEASE, wsl};
use crate::nvml::library::Library;

const NVIDIA_VENDOR: u32 = 0x10de;
const DISPLAY_CLASS: u32 = 0x03;

pub(crate) enum Platform {
    Nvml(Box<Cards>),
    /// The machine has only this device, of which nothing can be read.
    Single(Box<Device>),
}

impl Platform {
    /// Finds the driver, and waits for its cards until `deadline` at most. Also returns the builder
    /// of that driver's edits.
    pub(crate) fn open(
        setup: &Setup,
        sysfs: &Sysfs,
        host: Arc<dyn Host>,
        deadline: Instant,
    ) -> Result<(Self, EditBuilder), Error> {
        let chosen = setup.options.get("platform").and_then(Value::as_str).unwrap_or("auto");
        let root = Root::configured(setup);
        let edit_builder = |root: Root, driver: Driver| {
            EditBuilder::new(setup.clone(), root, driver, sysfs.clone(), Arc::clone(&host))
        };
        let tegra = |root: Root| (Self::single("tegra"), edit_builder(root, Driver::Tegra));
        if chosen == "tegra" {
            return Ok(tegra(root));
        }
        // WSL's NVML loads the rest of the driver by an absolute path, which a pod does not have.
        if let Some(dir) = wsl::library_dir(&root) {
            if !wsl::has_driver(&root, &dir) {
                let dir = layout::WSL_LIBRARY_DIR;
                return Err(Error::Waiting(format!(
                    "no NVIDIA driver: Windows shares none in {dir}"
                )));
            }
            return Ok((Self::single("all"), edit_builder(root, Driver::Wsl(dir))));
        }
        match Library::load(setup) {
            Ok(library) => {
                let driver = Driver::Nvml {
                    library: library.path.clone(),
                    version: library.version.clone(),
                };
                let root = library.root.clone();
                let mut cards = Cards::open(library, setup, sysfs.clone(), Arc::clone(&host))?;
                // The search and the probes are both slow, and neither needs the other.
                let mut edit_builder = edit_builder(root.clone(), driver);
                edit_builder.search_driver();
                cards.await_first_readings(setup.timeout, deadline);
                Ok(match cards.has_integrated_gpu() {
                    true => tegra(root),
                    false => (Self::Nvml(cards.into()), edit_builder),
                })
            }
            // A card in a Tegra machine may still be waiting for its driver.
            Err(_) if chosen == "auto" && is_tegra(setup, &root) && !has_card(sysfs) => {
                Ok(tegra(root))
            }
            Err(error) => Err(error),
        }
    }

    fn single(id: &str) -> Self {
        let mut device = Device::new(DeviceId::fit(id));
        device.set("kind", "gpu");
        device.set("index", 0_u32);
        device.set("uuid", id);
        device.set("card_uuid", id);
        Self::Single(device.into())
    }
}

fn is_tegra(setup: &Setup, root: &Root) -> bool {
    let family = fs::read_to_string(setup.sysfs_root.join("devices/soc0/family"));
    root.resolve(TEGRA_RELEASE).is_some()
        || family.is_ok_and(|family| family.to_lowercase().starts_with("tegra"))
}

fn has_card(sysfs: &Sysfs) -> bool {
    let is_card = |device: &PciDevice| {
        device.vendor().is_ok_and(|vendor| vendor == NVIDIA_VENDOR)
            && device.class().is_ok_and(|class| class >> 8 == DISPLAY_CLASS)
    };
    sysfs.pci_devices().unwrap_or_default().iter().any(is_card)
}
