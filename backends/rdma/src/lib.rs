//! This is the backend for RDMA devices that many pods share. It offers each device alone, or
//! several as one bundle. It reads only sysfs.

mod adapter;
mod bundles;
mod describe;
mod ports;

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{
    Backend, Description, DeviceId, Edits, EditsRequest, Effect, Error, Host, Invalid, Node,
    Options, ResourceEdits, ScanRequest, Setup, Snapshot,
};
use devplug_sysfs::Sysfs;

use adapter::Adapter;
use ports::PortReader;

/// Finds the RDMA devices in sysfs.
pub struct Rdma {
    sysfs: Sysfs,
    options: Options,
    ports: PortReader,
    /// The names of each device's files in `/dev/infiniband`, as of the latest scan.
    device_files: BTreeMap<DeviceId, Vec<String>>,
}

impl Backend for Rdma {
    fn describe() -> Description {
        describe::description()
    }

    fn open(setup: Setup, host: Arc<dyn Host>) -> Result<Self, Error> {
        Ok(Self {
            sysfs: Sysfs::open(&setup.sysfs_root)?,
            options: setup.options,
            ports: PortReader::new(host),
            device_files: BTreeMap::new(),
        })
    }

    fn scan(&mut self, request: ScanRequest) -> Result<Snapshot, Error> {
        let mut adapters = adapter::read_all(&self.sysfs)?;
        self.ports.judge(&mut adapters, &request);
        let bundles = bundles::collect(&self.options, &mut adapters);
        let is_exclusive =
            self.sysfs.module_parameter("ib_core", "netns_mode")?.as_deref() == Some("N");

        let mut snapshot = Snapshot::default();
        self.device_files.clear();
        for Adapter { mut device, device_files, outage, .. } in bundles.into_iter().chain(adapters)
        {
            if let Some(outage) = outage {
                device.find(describe::LINK, Effect::Unhealthy, outage);
            }
            if is_exclusive {
                let reason =
                    "RDMA is in the network namespace mode `exclusive`, which hides it from pods";
                device.find(describe::NETNS_MODE, Effect::Unhealthy, reason);
            }
            self.device_files.insert(device.id.clone(), device_files);
            snapshot.devices.push(device);
        }
        Ok(snapshot)
    }

    fn edits(&mut self, request: EditsRequest) -> Result<ResourceEdits, Error> {
        let devices = request.devices.into_iter().filter_map(|id| {
            let edits = with_files(self.device_files.get(&id)?);
            Some((id, edits.map_err(|error| error.to_string())))
        });
        // This file exists only once the module rdma_ucm is loaded, and not every program needs it.
        let manager = self.sysfs.has_device("misc", "rdma_cm").then(|| "rdma_cm".to_owned());
        Ok(ResourceEdits { common: with_files(manager.as_slice())?, devices: devices.collect() })
    }
}

/// The files get no alias, because libibverbs looks for them under their present numbers.
fn with_files(names: &[String]) -> Result<Edits, Invalid> {
    let node = |name: &String| -> Result<Node, Invalid> {
        let path = format!("/dev/infiniband/{name}").parse()?;
        Ok(Node { permissions: "rwm".parse()?, ..Node::new(path) })
    };
    Ok(Edits { nodes: names.iter().map(node).collect::<Result<_, _>>()?, ..Edits::default() })
}
