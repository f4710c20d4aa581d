//! This backend offers the PCI cards that are on a UIO driver, and resets each between uses.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use devplug_sdk::*;

struct Uio {
    setup: Setup,
    /// The name of each card's device file in the latest scan, such as `uio0`.
    device_files: BTreeMap<DeviceId, String>,
}

export!(Uio);

impl Backend for Uio {
    const PREPARE: Option<Prepare<Self>> = Some(Self::reset);

    fn describe() -> Description {
        Description {
            attributes: vec![
                Field::new("vendor", Kind::HexId, "The card's PCI vendor."),
                Field::new("driver", Kind::String, "The name that its driver gives it."),
            ],
            resource_options: vec![Field::new("reset", Kind::Boolean, "`false` skips the reset.")],
            default_resources: vec![DefaultResource::new("example.com/uio")],
            triggers: vec![Trigger::Subsystem("uio".into())],
            ..Default::default()
        }
    }

    fn open(setup: Setup, _: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self { setup, device_files: BTreeMap::new() })
    }

    fn scan(&mut self, _: ScanRequest) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::default();
        self.device_files.clear();
        // The class is missing until the first UIO driver loads.
        let class = fs::read_dir(self.setup.sysfs_root.join("class/uio"));
        for entry in class.into_iter().flatten().flatten() {
            let Some(mut card) = read_card(&entry.path()) else { continue };
            let name = entry.file_name().to_string_lossy().into_owned();
            if !self.setup.dev_root.join(&name).exists() {
                card.health = Health::Unhealthy(format!("/dev/{name} is missing"));
            }
            self.device_files.insert(card.id.clone(), name);
            snapshot.devices.push(card);
        }
        snapshot.devices.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let mut answer = ResourceEdits::default();
        for id in request.devices {
            let path = format!("/dev/{}", self.device_files[&id]);
            let edits = Edits {
                // The kernel may renumber the device file. With an alias, a container that restarts
                // still gets its own card.
                nodes: vec![Node { alias: Some(id.clone()), ..Node::new(path.parse()?) }],
                env: vec![Variable::new("UIO_CARDS", id.as_str(), Merge::Join)?],
                ..Default::default()
            };
            answer.devices.insert(id, Ok(edits));
        }
        Ok(answer)
    }
}

impl Uio {
    fn reset(&mut self, request: PrepareRequest) -> Result<(), Error> {
        if request.options.get("reset") == Some(&Value::Boolean(false)) {
            return Ok(());
        }
        request.devices.iter().try_for_each(|id| {
            let file: PathBuf = self.setup.sysfs_root.join(format!("bus/pci/devices/{id}/reset"));
            fs::write(file, "1")
                .map_err(|error| Error::Failed(format!("cannot reset {id}: {error}")))
        })
    }
}

/// Returns `None` for a device that is not a PCI card, or that is being removed.
fn read_card(dir: &Path) -> Option<Device> {
    let read = |name: &str| Some(fs::read_to_string(dir.join(name)).ok()?.trim().to_owned());
    // The address outlasts a reboot, and the `0` of `uio0` does not.
    let parent = fs::read_link(dir.join("device")).ok()?;
    let address: PciAddress = parent.file_name()?.to_str()?.parse().ok()?;
    let mut card = Device::new(address.into());
    card.set("vendor", Kind::HexId.parse(&read("device/vendor")?).ok()?);
    card.set("driver", read("name")?);
    card.locality.numa_node = read("device/numa_node").and_then(|text| text.parse().ok());
    Some(card)
}
