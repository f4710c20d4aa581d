//! This module reads each RDMA device, which the backend calls an adapter, and its attributes.

use devplug_sdk::{Device, DeviceId, PciAddress, Value};
use devplug_sysfs::{Dir, RdmaPort, Result, Sysfs};

/// An RDMA device, or a bundle of them.
#[derive(Debug, Clone)]
pub(crate) struct Adapter {
    pub(crate) device: Device,
    /// The names of its files in `/dev/infiniband`.
    pub(crate) device_files: Vec<String>,
    pub(crate) ports: Vec<RdmaPort>,
    /// The reason why none of its ports carries traffic.
    pub(crate) outage: Option<String>,
}

impl Adapter {
    pub(crate) fn new(device: Device) -> Self {
        Self { device, device_files: Vec::new(), ports: Vec::new(), outage: None }
    }
}

pub(crate) fn read_all(sysfs: &Sysfs) -> Result<Vec<Adapter>> {
    let (mut files, mut adapters) = (sysfs.rdma_device_files()?, Vec::<Adapter>::new());
    for dir in sysfs.rdma_devices()? {
        // A device with no hardware is below `devices/virtual`.
        let hardware = dir.parent().parent();
        // The ID is not the bare address, which would make a pod hold the function's VFs too.
        let by_address = hardware.name().parse::<PciAddress>().ok();
        let id = by_address.map(|address| DeviceId::fit(&format!("rdma-{address}")));
        let id = id.filter(|id| adapters.iter().all(|other| other.device.id != *id));
        let id = id.unwrap_or_else(|| DeviceId::fit(&format!("rdma-{}", dir.name())));

        let mut adapter = Adapter::new(Device::new(id));
        adapter.device_files = files.remove(dir.name()).unwrap_or_default();
        if let Err(error) = read(sysfs, &dir, &hardware, &mut adapter) {
            adapter.device.withheld = Some(error.to_string());
        } else if !adapter.device_files.iter().any(|name| name.starts_with("uverbs")) {
            adapter.device.withheld =
                Some("it has no uverbs file; load the module ib_uverbs".to_owned());
        }
        adapters.extend(dir.path().exists().then_some(adapter));
    }
    Ok(adapters)
}

fn read(
    sysfs: &Sysfs,
    dir: &Dir,
    hardware: &Dir,
    Adapter { device, ports, .. }: &mut Adapter,
) -> Result<()> {
    device.set("rdma_name", dir.name());
    device.set("kind", "other");
    device.set_known("driver", hardware.link_name("driver")?);
    if let Ok(address) = hardware.name().parse() {
        let pci = sysfs.pci_device(address);
        device.locality = pci.locality()?;
        device.set("kind", if pci.is_virtual() { "vf" } else { "pf" });
        device.set("vendor", Value::HexId(pci.vendor()?));
        device.set("device", Value::HexId(pci.device()?));
        device.set("pci_address", address);
        device.set_known("numa_node", device.locality.numa_node);
    }
    // Soft RoCE names its interface in `parent`, and is beside all of the node's virtual ones.
    let interfaces = match hardware.name() {
        "virtual" => Vec::from_iter(dir.optional("parent")?.map(Value::from)),
        _ => hardware.interfaces()?.iter().flatten().map(|one| one.name().into()).collect(),
    };
    set_list(device, "interface", interfaces);

    *ports = hardware.rdma_ports(dir.name())?;
    let link_type = |port: &RdmaPort| {
        Ok(Value::from(if port.is_infiniband()? { "infiniband" } else { "ether" }))
    };
    set_list(device, "link_type", ports.iter().map(link_type).collect::<Result<_>>()?);
    Ok(())
}

fn set_list(device: &mut Device, name: &str, mut items: Vec<Value>) {
    items.dedup();
    device.set_known(name, (!items.is_empty()).then_some(Value::List(items)));
}
