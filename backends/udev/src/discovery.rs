//! This module finds the node's device files: those that sysfs has, and those that are only in
//! `/dev`, such as the ones that systemd makes for modules that load on first use.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use devplug_sdk::text::natural_key;
use devplug_sdk::{Device, DeviceId, Error, Health, Notes};
use devplug_sysfs::{DeviceFile, DeviceNumber, HostPaths, Sysfs};
use nix::sys::stat::{major, minor};

use crate::dev_dir::{DevDir, is_device};
use crate::edits::{Member, Source};
use crate::hardware::DeviceFileInfo;
use crate::serials::SerialReader;
use crate::{attributes, database, identity};

/// Every character device with this major number is in the subsystem `misc`.
const MISC_MAJOR: u64 = 10;

/// One device file of the node.
pub(crate) struct File {
    /// The file as a device of its own.
    pub(crate) device: Device,
    pub(crate) member: Member,
    /// The ID of the hardware that the file belongs to.
    pub(crate) hardware: Option<DeviceId>,
}

pub(crate) struct Discovery {
    pub(crate) serials: SerialReader,
    pub(crate) sysfs: Sysfs,
    pub(crate) database: PathBuf,
    /// The path and the inode of each file that belonged to hardware at an earlier scan. Such a file
    /// leads nowhere once sysfs has lost the hardware.
    pub(crate) of_hardware: BTreeSet<(String, u64)>,
}

impl Discovery {
    /// Returns the device files, and the new notes. `dev` must have been read first, because the
    /// kernel adds a device to sysfs before it makes the file.
    pub(crate) fn scan(
        &mut self,
        host: &HostPaths,
        dev: &DevDir,
        old: &Notes,
    ) -> Result<(Vec<File>, Notes), Error> {
        let numbers = self.sysfs.device_numbers()?;
        let (known, mut withheld) = self.read_sysfs(&numbers);
        let (names, notes) = identity::assign(&known, old);
        let was_of_hardware = std::mem::take(&mut self.of_hardware);
        let mut files = Vec::new();
        for (info, names) in known.iter().zip(names) {
            let path = format!("/dev/{}", info.file.devname);
            let mut device = Device::new(names.file.clone());
            attributes::set_from_sysfs(&mut device, info);
            let record = database::read(&self.database, info.file.number);
            attributes::set_from_udev(&mut device, record, dev.links_to(&path));
            match check_device_file(host, dev, &info.file) {
                Ok(file) if names.hardware.is_some() => {
                    self.of_hardware.insert((path.clone(), file.ino()));
                }
                Ok(_) => {}
                Err(reason) => device.health = Health::Unhealthy(reason),
            }
            let aliases =
                names.hardware.as_ref().map(|_| [vec![names.file], names.former].concat());
            let member = Member::new(path, Source::DeviceFile(aliases.unwrap_or_default()));
            files.push(File { device, member, hardware: names.hardware });
        }

        let of_hardware = known.iter().zip(&files).filter(|(_, file)| file.hardware.is_some());
        let hardware_numbers = BTreeMap::from_iter(
            of_hardware.map(|(info, file)| (info.file.number.to_string(), &file.member.host_path)),
        );
        let paths = BTreeSet::from_iter(files.iter().chain(&withheld).map(|f| &f.member.host_path));
        let mut others = Vec::new();
        for path in dev.files.iter().filter(|path| !paths.contains(path)) {
            let Ok(metadata) = host.local(Path::new(path)).metadata() else { continue };
            let (mut file, number) = (File::at(path), device_number(&metadata));
            attributes::set_from_udev(&mut file.device, None, dev.links_to(path));
            match number.filter(|number| !number.block && number.major == MISC_MAJOR) {
                Some(_) => file.device.set("subsystem", "misc"),
                None => file.device.unknown.push("subsystem".to_owned()),
            }
            let key = (path.clone(), metadata.ino());
            if was_of_hardware.contains(&key) {
                file.device.withheld = Some("its hardware is gone".to_owned());
                self.of_hardware.insert(key);
            } else if let Some(other) = number.and_then(|n| hardware_numbers.get(&n.to_string())) {
                file.device.withheld = Some(format!("it is another path to {other}"));
            } else if number.is_some_and(|number| {
                withheld.iter().any(|file| file.device.id.as_str() == number.to_string())
            }) {
                continue;
            }
            others.push(file);
        }
        files.append(&mut withheld);
        files.append(&mut others);
        Ok((files, notes))
    }

    /// Returns the device files that can be given an ID, in the natural order of their paths, and a
    /// withheld file for each of the others.
    fn read_sysfs(&mut self, numbers: &[DeviceNumber]) -> (Vec<DeviceFileInfo>, Vec<File>) {
        let (mut all, mut withheld): (Vec<DeviceFileInfo>, Vec<File>) = Default::default();
        let mut withhold = |devname: &str, reason: String| {
            let mut file = File::at(&format!("/dev/{devname}"));
            file.device.withheld = Some(reason);
            withheld.push(file);
        };
        for &number in numbers {
            let file = self.sysfs.device_file(number);
            let name = file.as_ref().map_or_else(|_| number.to_string(), |f| f.devname.clone());
            match file.and_then(|file| DeviceFileInfo::read(&self.sysfs, file)) {
                Ok(info) => all.push(info),
                Err(_) if !self.sysfs.has_device_file(number) => {}
                Err(error) => withhold(&name, error.to_string()),
            }
        }
        self.serials.fill(&mut all, &mut withhold);
        all.sort_by_cached_key(|info| natural_key(&info.file.dir.path().to_string_lossy()));
        let (all, duplicates) = identity::split_duplicate_paths(all);
        duplicates.into_iter().for_each(|(info, reason)| withhold(&info.file.devname, reason));
        (all, withheld)
    }
}

impl File {
    /// Returns a file of which only the path is known. Its ID is that of a virtual device, so it
    /// stays the same when the module loads.
    pub(crate) fn at(path: &str) -> Self {
        let name = path.strip_prefix("/dev").unwrap_or(path).trim_start_matches('/');
        let mut device = Device::new(DeviceId::fit(&name.replace('/', "-")));
        device.set("devnode", path);
        let member = Member::new(path.to_owned(), Source::DeviceFile(Vec::new()));
        Self { device, member, hardware: None }
    }
}

fn device_number(file: &Metadata) -> Option<DeviceNumber> {
    is_device(file).then(|| DeviceNumber {
        block: file.file_type().is_block_device(),
        major: major(file.rdev()),
        minor: minor(file.rdev()),
    })
}

/// Returns the file at the device's path, or the reason why the runtime would not find the device
/// there.
fn check_device_file(
    host: &HostPaths,
    dev: &DevDir,
    device_file: &DeviceFile,
) -> Result<Metadata, String> {
    let path = host.dev_root.join(&device_file.devname);
    let shown = path.display();
    let missing = |error| format!("cannot find {shown}: {error}; is the host's /dev mounted?");
    let file = path.metadata().map_err(missing)?;
    match device_number(&file) {
        Some(number) if number != device_file.number => {
            Err(format!("{shown} is another device's node"))
        }
        // Writing to the path of an absent device, or mounting it, leaves such a file behind.
        None if dev.is_live() || file.is_dir() => {
            Err(format!("{shown} is not a device file; delete it, and plug the device in again"))
        }
        _ => Ok(file),
    }
}
