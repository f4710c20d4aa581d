//! This is the backend for any device with a device file: serial ports, cameras, USB devices,
//! `/dev/kvm` and so on. It runs in a worker process, reads sysfs, `/dev` and udev's database, and
//! returns snapshots and container edits to the daemon.

mod attributes;
mod bundles;
mod database;
mod dev_dir;
mod discovery;
mod edits;
mod hardware;
mod identity;
mod serials;
mod usb_ports;
mod wildcards;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use devplug_sdk::text::natural_key;
use devplug_sdk::{
    Backend, Description, Device, DeviceId, Edits, EditsRequest, Error, Field, Host, Kind,
    ResourceEdits, ScanRequest, Setup, Snapshot, Trigger, Value,
};
use devplug_sysfs::{HostPaths, Sysfs};

use bundles::{Bundled, Bundles};
use dev_dir::DevDir;
use discovery::{Discovery, File};
use edits::Member;
use serials::SerialReader;

/// Finds device files in sysfs and in `/dev`. It needs no udevd.
pub struct Udev {
    host: HostPaths,
    discovery: Discovery,
    bundles: Bundles,
    /// The subsystems whose device files form one device for each piece of hardware.
    group: Vec<Value>,
    /// The files of each device of the latest scan.
    members: BTreeMap<DeviceId, Rc<[Member]>>,
}

impl Backend for Udev {
    fn describe() -> Description {
        Description {
            options: [
                Field::list(
                    "group",
                    Kind::String,
                    "Subsystems whose device files form one device for each piece of hardware. \
                     That device has the attributes of all its device files.",
                ),
                Field::new(
                    "database",
                    Kind::Path,
                    "Where the daemon sees udev's database. Default: `/run/udev/data`.",
                ),
            ]
            .into_iter()
            .chain(bundles::fields())
            .collect(),
            resource_options: edits::options(),
            attributes: attributes::fields(),
            match_required: Some(
                "it would hand out every device of the node, its disks too".to_owned(),
            ),
            triggers: vec![Trigger::Nodes],
            ..Description::default()
        }
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        let database = setup.options.get("database").and_then(Value::as_str);
        Ok(Self {
            discovery: Discovery {
                sysfs: Sysfs::open(setup.sysfs_root)?,
                serials: SerialReader::new(host),
                database: database.unwrap_or("/run/udev/data").into(),
                of_hardware: BTreeSet::new(),
            },
            host: HostPaths { dev_root: setup.dev_root, host_root: setup.host_root },
            bundles: Bundles::new(&setup.options),
            group: setup.options.get("group").map(|list| list.items().into()).unwrap_or_default(),
            members: BTreeMap::new(),
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let dev = DevDir::read(&self.host);
        let (files, mut notes) = self.discovery.scan(&self.host, &dev, &request.notes)?;
        let Bundled { devices: bundled, taken, notes: bundle_notes } =
            self.bundles.scan(&self.host, &dev, &files, &request.notes);
        notes.extend(bundle_notes);

        let mut devices: Vec<Device> = Vec::new();
        let mut groups: BTreeMap<DeviceId, (Device, Vec<Member>)> = BTreeMap::new();
        self.members.clear();
        for File { mut device, member, hardware } in files {
            if let Some(bundle) = taken.get(&member.host_path) {
                device.withheld = Some(format!("it is part of the bundle {bundle}"));
            }
            let is_grouped = device.withheld.is_none()
                && device.attributes.get("subsystem").is_some_and(|s| self.group.contains(s));
            if let Some(id) = hardware.filter(|_| is_grouped) {
                let group = groups.entry(id.clone()).or_insert((Device::new(id), Vec::new()));
                attributes::merge(&mut group.0, &device);
                group.1.push(member);
            } else {
                self.members.insert(device.id.clone(), [member].into());
                devices.push(device);
            }
        }
        let groups = groups.into_values().map(|(device, members)| (device, members.into()));
        for (device, members) in groups.chain(bundled.into_values()) {
            self.members.insert(device.id.clone(), members);
            devices.push(device);
        }
        devices.sort_by_cached_key(|device| natural_key(device.id.as_str()));
        Ok(Snapshot { devices, notes, ..Snapshot::default() })
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let devices = request.devices.iter().filter_map(|id| {
            let edits = edits::of_device(self.members.get(id)?, &request);
            Some((id.clone(), edits.map_err(|error| error.to_string())))
        });
        Ok(ResourceEdits { common: Edits::default(), devices: devices.collect() })
    }
}
