//! This module gives each device file an ID that does not depend on the kernel's numbering.
//!
//! An ID names the hardware, then the device file's role in it:
//! `usb-0403-6001-A50285BI-if0-ttyUSB`. The hardware is named by its serial number, which follows
//! it to another port, or else by its location. The notes keep one device's ID from changing when
//! another comes or goes.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{DeviceId, Notes};

use crate::hardware::{DeviceFileInfo, Hardware};
use crate::usb_ports;

/// A note with this prefix is for a serial number that one device has. Its value is the device's
/// location at the last scan.
const UNIQUE_SERIAL: &str = "single ";
/// A note with this prefix is for a serial number that several devices were seen with. Its value is
/// the location of the device that is still named by it, if any.
const SHARED_SERIAL: &str = "twins ";
/// A note with this prefix is for an existing device file. Its value is the file's number among
/// those with the same role.
const ORDINAL: &str = "ordinal ";

pub(crate) struct Names {
    /// The ID of the hardware. It is `None` for a virtual device, whose name is fixed or
    /// meaningless.
    pub(crate) hardware: Option<DeviceId>,
    pub(crate) file: DeviceId,
    /// The IDs that the file would have had while its USB device was another product.
    pub(crate) former: Vec<DeviceId>,
}

struct HardwareName {
    serial_name: Option<String>,
    location: String,
}

/// Returns the IDs of `files`, and the new notes. `files` must be in the natural order of their
/// sysfs paths.
pub(crate) fn assign(files: &[DeviceFileInfo], old: &Notes) -> (Vec<Names>, Notes) {
    let mut notes: Notes =
        old.clone().into_iter().filter(|(key, _)| key.starts_with(SHARED_SERIAL)).collect();
    let hardware_names: Vec<Option<HardwareName>> = files.iter().map(hardware_name).collect();
    record_serial_names(&hardware_names, old, &mut notes);
    let name = |HardwareName { serial_name, location }: HardwareName| {
        serial_name
            .filter(|serial_name| {
                notes
                    .get(&format!("{SHARED_SERIAL}{serial_name}"))
                    .is_none_or(|owner| *owner == location)
            })
            .unwrap_or(location)
    };
    let hardware: Vec<Option<String>> = hardware_names.into_iter().map(|w| w.map(name)).collect();

    let mut siblings: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, hardware) in hardware.iter().enumerate() {
        if let Some(hardware) = hardware {
            siblings.entry(format!("{hardware}-{}", role(&files[index]))).or_default().push(index);
        }
    }
    let mut ids: Vec<String> =
        files.iter().map(|info| info.file.devname.replace('/', "-")).collect();
    for (stem, members) in siblings {
        let keys: Vec<String> = members.iter().map(|index| ordinal_key(&files[*index])).collect();
        for ((index, key), ordinal) in members.into_iter().zip(&keys).zip(ordinals(&keys, old)) {
            notes.insert(key.clone(), ordinal.to_string());
            ids[index] = if ordinal == 0 { stem.clone() } else { format!("{stem}.{ordinal}") };
        }
    }
    let former = usb_ports::former_names(files, &hardware, old, &mut notes);
    let former_ids = |hardware: &String, file: &str| {
        let names = former.get(hardware).into_iter().flatten();
        names.map(|name| DeviceId::fit(&file.replacen(hardware, name, 1))).collect()
    };
    let names = hardware.iter().zip(&ids).map(|(hardware, file)| Names {
        hardware: hardware.as_deref().map(DeviceId::fit),
        file: DeviceId::fit(file),
        former: hardware.as_ref().map(|hardware| former_ids(hardware, file)).unwrap_or_default(),
    });
    (names.collect(), notes)
}

fn hardware_name(info: &DeviceFileInfo) -> Option<HardwareName> {
    let (serial_name, location) = match (&info.hardware, &info.wwid) {
        // USB comes before the WWID, because cheap enclosures give every disk the same WWID.
        (Some(Hardware::Usb { usb, serial, .. }), _) => {
            let model = format!("usb-{:04x}-{:04x}", usb.vendor, usb.product);
            (
                serial.as_ref().map(|serial| format!("{model}-{serial}")),
                format!("{model}-{}", usb.stable_port),
            )
        }
        (_, Some(wwid)) => (None, wwid.clone()),
        (Some(Hardware::Pci { address, .. }), _) => (None, format!("pci-{address}")),
        (Some(Hardware::Onboard { bus, name }), _) => (None, format!("{bus}-{name}")),
        (None, _) => return None,
    };
    Some(HardwareName { serial_name, location })
}

/// Records where each serial number is. When a second device arrives with the same number, the
/// first one keeps its name, because a pod may hold it.
fn record_serial_names(all: &[Option<HardwareName>], old: &Notes, notes: &mut Notes) {
    let mut locations: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for HardwareName { serial_name, location } in all.iter().flatten() {
        if let Some(serial_name) = serial_name {
            locations.entry(serial_name).or_default().insert(location);
        }
    }
    for (serial_name, locations) in locations {
        let (unique, shared) =
            (format!("{UNIQUE_SERIAL}{serial_name}"), format!("{SHARED_SERIAL}{serial_name}"));
        if locations.len() > 1 {
            let first = old.get(&unique).filter(|location| locations.contains(location));
            notes.entry(shared).or_insert_with(|| first.cloned().unwrap_or_default());
        } else if !notes.contains_key(&shared) {
            notes.extend(locations.first().map(|location| (unique, (*location).clone())));
        }
    }
}

/// Returns the device file's role in its hardware, without the kernel's numbers, such as
/// `if0-ttyUSB` or `renderD`.
fn role(info: &DeviceFileInfo) -> String {
    let name = info.file.devname.rsplit('/').next().unwrap_or_default();
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let kind = match info.partition {
        Some(number) => format!("part{number}"),
        None if info.file.number.block => "disk".to_owned(),
        None if letters.is_empty() => info.file.subsystem.clone(),
        None => letters,
    };
    info.interface.map_or_else(|| kind.clone(), |number| format!("if{number}-{kind}"))
}

fn ordinal_key(info: &DeviceFileInfo) -> String {
    format!("{ORDINAL}{} {}", info.file.devname, info.file.dir.inode())
}

/// Splits off the additional paths to a disk, each with the reason, because two pods must not get
/// the same disk.
pub(crate) fn split_duplicate_paths(
    files: Vec<DeviceFileInfo>,
) -> (Vec<DeviceFileInfo>, Vec<(DeviceFileInfo, String)>) {
    let mut first: BTreeMap<(String, String), String> = BTreeMap::new();
    let (mut kept, mut duplicates) = (Vec::new(), Vec::new());
    for info in files {
        let wwid =
            info.wwid.clone().filter(|_| !matches!(info.hardware, Some(Hardware::Usb { .. })));
        let devname = &info.file.devname;
        match wwid.map(|wwid| first.entry((wwid, role(&info))).or_insert_with(|| devname.clone())) {
            Some(other) if other != devname => {
                duplicates.push((info, format!("it is another path to /dev/{other}")))
            }
            _ => kept.push(info),
        }
    }
    (kept, duplicates)
}

/// Returns the number of each key. A device file keeps its number while it exists, and new ones
/// take the free numbers in order.
fn ordinals(keys: &[String], old: &Notes) -> Vec<usize> {
    let mut taken: BTreeSet<usize> = BTreeSet::new();
    let kept: Vec<Option<usize>> =
        keys.iter().map(|key| old.get(key)?.parse().ok().filter(|n| taken.insert(*n))).collect();
    let mut free = (0..).filter(|n| !taken.contains(n));
    kept.into_iter().filter_map(|ordinal| ordinal.or_else(|| free.next())).collect()
}
