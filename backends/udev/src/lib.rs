//! This is the backend for any device with a device file: serial ports, cameras, USB devices,
//! `/dev/kvm` and so on. It runs in a worker process, reads sysfs and udev's database, and returns
//! snapshots and container edits to the daemon.

mod attributes;
mod database;
mod edits;
mod hardware;
mod identity;
mod serials;

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use devplug_sdk::text::natural_key;
use devplug_sdk::{
    Backend, Description, Device, DeviceId, Edits, EditsRequest, Error, Field, Health, Host, Kind,
    ResourceEdits, ScanRequest, Setup, Snapshot, Trigger, Value,
};
use devplug_sysfs::{DeviceFile, Sysfs};
use nix::sys::stat::makedev;

use edits::Member;
use hardware::DeviceFileInfo;
use serials::SerialReader;

/// Finds device files in sysfs. It needs no udevd.
pub struct Udev {
    serials: SerialReader,
    sysfs: Sysfs,
    dev_root: PathBuf,
    database: PathBuf,
    /// The subsystems whose device files form one device for each piece of hardware.
    group: Vec<Value>,
    /// The device files of each device of the latest scan.
    members: BTreeMap<DeviceId, Vec<Member>>,
}

impl Backend for Udev {
    fn describe() -> Description {
        Description {
            options: vec![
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
            ],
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
            sysfs: Sysfs::open(setup.sysfs_root)?,
            serials: SerialReader::new(host),
            dev_root: setup.dev_root,
            database: database.unwrap_or("/run/udev/data").into(),
            group: setup.options.get("group").map(|list| list.items().into()).unwrap_or_default(),
            members: BTreeMap::new(),
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let (files, mut withheld) = self.find()?;
        let (names, notes) = identity::assign(&files, &request.notes);

        let mut devices: BTreeMap<DeviceId, Device> = BTreeMap::new();
        self.members.clear();
        for (info, names) in files.iter().zip(names) {
            let grouped = self.group.contains(&info.file.subsystem.as_str().into());
            let id =
                names.hardware.clone().filter(|_| grouped).unwrap_or_else(|| names.file.clone());
            if !grouped && devices.contains_key(&id) {
                // The daemon withholds both devices that have this ID.
                withheld.push(Device::new(id));
                continue;
            }
            let device = devices.entry(id.clone()).or_insert_with(|| Device::new(id.clone()));
            attributes::add(device, info, database::read(&self.database, info.file.number));
            if let Some(reason) = self.device_file_problem(&info.file) {
                device.health = Health::Unhealthy(reason);
            }
            let alias = names.hardware.is_some().then_some(names.file);
            self.members
                .entry(id)
                .or_default()
                .push(Member { devname: info.file.devname.clone(), alias });
        }
        let mut devices: Vec<Device> = devices.into_values().chain(withheld).collect();
        devices.sort_by_cached_key(|device| natural_key(device.id.as_str()));
        Ok(Snapshot { devices, notes, ..Snapshot::default() })
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let devices = request.devices.iter().filter_map(|id| {
            let edits = edits::of_device(self.members.get(id)?, &request.options);
            Some((id.clone(), edits.map_err(|error| error.to_string())))
        });
        Ok(ResourceEdits { common: Edits::default(), devices: devices.collect() })
    }
}

impl Udev {
    /// Returns the device files that can be given an ID, in the natural order of their paths, and a
    /// withheld device for each of the others.
    fn find(&mut self) -> Result<(Vec<DeviceFileInfo>, Vec<Device>), Error> {
        let (mut all, mut withheld): (Vec<DeviceFileInfo>, Vec<Device>) = Default::default();
        let mut withhold = |name: &str, reason: String| {
            withheld.push(Device::withheld(DeviceId::fit(&name.replace('/', "-")), reason));
        };
        for number in self.sysfs.device_numbers()? {
            match self
                .sysfs
                .device_file(number)
                .and_then(|file| DeviceFileInfo::read(&self.sysfs, file))
            {
                Ok(info) => all.push(info),
                Err(_) if !self.sysfs.has_device_file(number) => {}
                Err(error) => withhold(&number.to_string(), error.to_string()),
            }
        }
        self.serials.fill(&mut all, &mut withhold);
        all.sort_by_cached_key(|info| natural_key(&info.file.dir.path().to_string_lossy()));
        let (all, duplicates) = identity::split_duplicate_paths(all);
        duplicates.into_iter().for_each(|(info, reason)| withhold(&info.file.devname, reason));
        Ok((all, withheld))
    }

    /// Returns the reason why the runtime would not find this device at its path, if there is one.
    fn device_file_problem(&self, device_file: &DeviceFile) -> Option<String> {
        let path = self.dev_root.join(&device_file.devname);
        let is_another = |file: &std::fs::Metadata| {
            (file.file_type().is_char_device() || file.file_type().is_block_device())
                && file.rdev() != makedev(device_file.number.major, device_file.number.minor)
        };
        match path.metadata() {
            Ok(file) => {
                is_another(&file).then(|| format!("{} is another device's node", path.display()))
            }
            Err(error) => Some(format!(
                "cannot find {}: {error}; is the host's /dev mounted?",
                path.display()
            )),
        }
    }
}
