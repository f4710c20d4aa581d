//! This module finds RDMA devices and their device files.

use std::collections::BTreeMap;

use crate::dir::{BlockingFile, Dir, Result};
use crate::root::Sysfs;

/// One port of an RDMA device.
#[derive(Debug, Clone)]
pub struct RdmaPort {
    /// The name of the RDMA device.
    pub device: String,
    /// The port's number, from 1.
    pub number: u32,
    dir: Dir,
}

impl RdmaPort {
    /// Returns whether the port is on an InfiniBand fabric, and not on Ethernet.
    pub fn is_infiniband(&self) -> Result<bool> {
        Ok(self.dir.optional("link_layer")?.as_deref() == Some("InfiniBand"))
    }

    /// Returns the attribute with the port's state, such as `4: ACTIVE`. Each read asks the card.
    pub fn state(&self) -> Option<BlockingFile> {
        self.dir.blocking_file("state")
    }

    /// Returns why the port carries no traffic in this `state`, such as `2: INIT`.
    pub fn outage(&self, state: &str) -> Option<String> {
        let condition = match state.rsplit(' ').next()? {
            "DOWN" => "is down".to_owned(),
            name @ ("INIT" | "ARMED") => format!("waits for a subnet manager, in the state {name}"),
            _ => return None,
        };
        Some(format!("{} port {} {condition}", self.device, self.number))
    }
}

impl Sysfs {
    /// Returns the directory of each RDMA device, with no symbolic links in its path.
    pub fn rdma_devices(&self) -> Result<Vec<Dir>> {
        self.resolved_entries("class/infiniband")
    }

    /// Returns the names of the device files in `/dev/infiniband`, by RDMA device.
    pub fn rdma_device_files(&self) -> Result<BTreeMap<String, Vec<String>>> {
        self.root.join("class").rdma_device_files()
    }
}

impl Dir {
    /// Returns the names of this device's files in `/dev/infiniband`, by RDMA device. A device has a
    /// directory for each class, as `/sys/class` has.
    pub fn rdma_device_files(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let mut device_files: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for class in ["infiniband_cm", "infiniband_mad", "infiniband_verbs"] {
            for (device_file, device) in self.join(class).device_files_with_ibdev()? {
                device_files.entry(device).or_default().push(device_file);
            }
        }
        Ok(device_files)
    }

    /// Returns the names of this device's RDMA devices. An RDMA device in a pod's namespace is
    /// hidden, but its entry in `infiniband_verbs` still names it.
    pub fn rdma_devices(&self) -> Result<Vec<String>> {
        let names = self.entries("infiniband")?;
        if !names.is_empty() {
            return Ok(names);
        }
        Ok(self
            .join("infiniband_verbs")
            .device_files_with_ibdev()?
            .into_iter()
            .map(|(_, name)| name)
            .collect())
    }

    /// Returns the ports of the RDMA device `name`, or none if it is in another namespace.
    pub fn rdma_ports(&self, name: &str) -> Result<Vec<RdmaPort>> {
        let ports = self.join("infiniband").join(name).join("ports");
        let port = |entry: &String| {
            let (number, dir) = (entry.parse().ok()?, ports.join(entry));
            Some(RdmaPort { device: name.to_owned(), number, dir })
        };
        Ok(ports.entries("")?.iter().filter_map(port).collect())
    }

    /// Returns the attribute with the first partition key of the RDMA device `name`, in hex.
    pub fn partition_key(&self, name: &str) -> Option<BlockingFile> {
        self.join("infiniband").join(name).blocking_file("ports/1/pkeys/0")
    }

    /// Returns the name of each device file in this directory, with its RDMA device.
    fn device_files_with_ibdev(&self) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        for device_file in self.entries("")? {
            found.extend(
                self.join(&device_file).optional("ibdev")?.map(|device| (device_file, device)),
            );
        }
        Ok(found)
    }
}
