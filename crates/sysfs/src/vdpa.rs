//! This module reads the vDPA devices in `/sys/bus/vdpa/devices`.

use std::collections::BTreeMap;

use crate::dir::{Dir, Result};
use crate::root::Sysfs;

/// A vDPA device.
#[derive(Debug, Clone)]
pub struct VdpaDevice {
    /// The device's sysfs directory.
    pub dir: Dir,
    /// The device's driver, such as `vhost_vdpa`.
    pub driver: Option<String>,
    /// The name of the device file in `/dev`, which exists under the vhost driver.
    pub device_file: Option<String>,
}

impl Sysfs {
    /// Returns the first vDPA device of each parent device, keyed by the parent's name.
    pub fn vdpa_devices(&self) -> Result<BTreeMap<String, VdpaDevice>> {
        let (bus, mut found) = (self.root.join("bus/vdpa/devices"), BTreeMap::new());
        for name in bus.entries("")? {
            let target = bus.link(&name)?.unwrap_or_default();
            let parent = Dir::new(target.parent().unwrap_or(&target).into());
            let dir = bus.join(&name);
            let device_file =
                dir.entries("")?.into_iter().find(|name| name.starts_with("vhost-vdpa-"));
            let device = VdpaDevice { driver: dir.link_name("driver")?, device_file, dir };
            found.entry(parent.name().to_owned()).or_insert(device);
        }
        Ok(found)
    }
}
