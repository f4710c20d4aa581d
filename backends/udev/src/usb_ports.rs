//! This module remembers which products each USB port has had.
//!
//! Many devices leave the bus when they get their firmware or change their mode, and come back with
//! other vendor and product IDs. Only the port is then the same.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{Notes, text};

use crate::hardware::{DeviceFileInfo, Hardware};

/// A note with this prefix is for a device that a port has had. Its key goes on with the connector
/// and the hardware's name, and its value is a [`Product`].
const PREFIX: &str = "port ";
/// A port remembers at most this many earlier products.
const MAX_FORMER: usize = 8;

#[derive(PartialEq)]
struct Product {
    model: String,
    /// The digest of the serial number, or nothing if the device has none.
    serial: String,
}

impl Product {
    /// Returns whether one device can have been `other` before it was this. The same model with no
    /// serial number has another name when it connects at another speed.
    fn may_follow(&self, other: &Self) -> bool {
        match self.model == other.model {
            true => self.serial.is_empty() && other.serial.is_empty(),
            false => {
                self.serial.is_empty() || other.serial.is_empty() || self.serial == other.serial
            }
        }
    }
}

/// Returns the names that each USB device may have had on its port, and adds the ports' notes to
/// `notes`. `names` has the name of each file's hardware.
pub(crate) fn former_names(
    files: &[DeviceFileInfo],
    names: &[Option<String>],
    old: &Notes,
    notes: &mut Notes,
) -> BTreeMap<String, Vec<String>> {
    let mut present: BTreeMap<(&str, &str), Product> = BTreeMap::new();
    for (info, name) in files.iter().zip(names) {
        if let (Some(Hardware::Usb { usb, serial, .. }), Some(name)) = (&info.hardware, name) {
            let model = format!("{:04x}:{:04x}", usb.vendor, usb.product);
            let serial = serial.as_deref().map(text::digest).unwrap_or_default();
            present.insert((&usb.connector, name), Product { model, serial });
        }
    }
    let present_names = BTreeSet::from_iter(present.keys().map(|(_, name)| *name));
    let mut former: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (key, value) in old {
        let Some((connector, name, product)) = parse(key, value) else { continue };
        let on_port = Vec::from_iter(present.iter().filter(|((at, _), _)| *at == connector));
        // A device that is present has a new note, and an empty port keeps the notes that it has.
        if present_names.contains(name) {
            continue;
        }
        let mut is_kept = on_port.is_empty();
        for ((_, successor), _) in on_port.iter().filter(|(_, now)| now.may_follow(&product)) {
            let names = former.entry((*successor).to_owned()).or_default();
            if names.len() < MAX_FORMER {
                names.push(name.to_owned());
                is_kept = true;
            }
        }
        notes.extend(is_kept.then(|| (key.clone(), value.clone())));
    }
    for ((connector, name), Product { model, serial }) in present {
        notes.insert(format!("{PREFIX}{connector} {name}"), format!("{model} {serial}"));
    }
    former
}

/// Returns the connector, the hardware's name and the product of a port's note.
fn parse<'a>(key: &'a str, value: &str) -> Option<(&'a str, &'a str, Product)> {
    let (connector, name) = key.strip_prefix(PREFIX)?.split_once(' ')?;
    let (model, serial) = value.split_once(' ')?;
    Some((connector, name, Product { model: model.to_owned(), serial: serial.to_owned() }))
}
