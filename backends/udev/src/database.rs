//! This module reads udev's record of a device. libudev can do that too, but only for the real
//! `/sys` and `/run`.

use std::path::Path;

use devplug_sysfs::DeviceNumber;

/// The data that udev's rules added to a device.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(crate) symlinks: Vec<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) properties: Vec<(String, String)>,
}

/// Returns `None` if the database is not visible, or udevd has not processed the device yet.
pub(crate) fn read(database: &Path, number: DeviceNumber) -> Option<Record> {
    let bytes = std::fs::read(database.join(number.to_string())).ok()?;
    let mut record = Record::default();
    for line in String::from_utf8_lossy(&bytes).lines() {
        match line.split_once(':') {
            Some(("S", link)) => record.symlinks.push(format!("/dev/{link}")),
            Some(("G", tag)) => record.tags.push(tag.to_owned()),
            Some(("E", pair)) => {
                record.properties.extend(pair.split_once('=').map(|(k, v)| (k.into(), v.into())))
            }
            _ => {}
        }
    }
    Some(record)
}
