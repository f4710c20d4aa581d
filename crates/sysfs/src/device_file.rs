//! This module reads `/sys/dev`, which lists every device that has a device file.

use std::fmt;

use crate::dir::{Dir, Result};
use crate::root::Sysfs;

/// The type and number that a device file points to. It prints as udev's database names it:
/// `c188:0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceNumber {
    /// Whether this is a block device and not a character device.
    pub block: bool,
    /// The major number.
    pub major: u64,
    /// The minor number.
    pub minor: u64,
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}:{}", if self.block { 'b' } else { 'c' }, self.major, self.minor)
    }
}

/// A device that has a device file.
#[derive(Debug, Clone)]
pub struct DeviceFile {
    /// The device's major and minor number.
    pub number: DeviceNumber,
    /// The path of the device file below `/dev`, such as `dri/card0`.
    pub devname: String,
    /// The device's subsystem, such as `tty`.
    pub subsystem: String,
    /// The device's type within the subsystem, such as `partition`.
    pub devtype: Option<String>,
    /// The device's sysfs directory, with no symbolic links in the path.
    pub dir: Dir,
    /// The directories above `dir`, nearest first, up to but without `/sys/devices`.
    pub ancestors: Vec<Dir>,
}

impl Sysfs {
    /// Returns the number of every device that has a device file.
    pub fn device_numbers(&self) -> Result<Vec<DeviceNumber>> {
        let mut numbers = Vec::new();
        for block in [false, true] {
            numbers.extend(self.root.entries(index_dir(block))?.iter().filter_map(|name| {
                let (major, minor) = name.split_once(':')?;
                Some(DeviceNumber { block, major: major.parse().ok()?, minor: minor.parse().ok()? })
            }));
        }
        Ok(numbers)
    }

    /// Returns whether the device with this number still exists.
    pub fn has_device_file(&self, number: DeviceNumber) -> bool {
        self.number_link(number).path().exists()
    }

    fn number_link(&self, number: DeviceNumber) -> Dir {
        self.root.join(&format!("{}/{}:{}", index_dir(number.block), number.major, number.minor))
    }

    /// Reads the device with this number.
    pub fn device_file(&self, number: DeviceNumber) -> Result<DeviceFile> {
        let dir = self.number_link(number).resolved()?;
        let uevent = dir.read("uevent")?;
        let key =
            |name: &str| uevent.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        let top = self.root.join("devices");
        let above = dir.path().ancestors().skip(1);
        let above = above.take_while(|path| path.starts_with(top.path()) && *path != top.path());
        Ok(DeviceFile {
            number,
            devname: key("DEVNAME=").ok_or_else(|| dir.malformed("uevent", &uevent))?,
            subsystem: dir.link_name("subsystem")?.unwrap_or_default(),
            devtype: key("DEVTYPE="),
            ancestors: above.map(|path| Dir::new(path.into())).collect(),
            dir,
        })
    }
}

fn index_dir(block: bool) -> &'static str {
    if block { "dev/block" } else { "dev/char" }
}
