//! This module makes one device of each IOMMU group. Whoever opens a group can drive all its members,
//! and nobody else can open it, so a group cannot be divided among pods.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Effect, PciAddress, Value};
use devplug_sysfs::{Dir, IommuGroup, PciDevice, Result, Sysfs, pci_class};

use crate::describe::IOMMU_GROUP;

/// What a container needs to know of a group.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) is_mediated: bool,
    /// The name of the group's file in `/dev/vfio`. A kernel with iommufd may be built without it.
    pub(crate) group_file: Option<String>,
    /// The names of the members' files in `/dev/vfio/devices`.
    pub(crate) device_files: Vec<String>,
    /// The functions on VFIO other than the main one.
    pub(crate) siblings: Vec<PciAddress>,
}

/// Returns each device, with its group unless the device is withheld.
pub(crate) fn read_all(sysfs: &Sysfs) -> Result<Vec<(Device, Option<Group>)>> {
    // A function with no group is alone under its address.
    let mut by_group: BTreeMap<(Option<u32>, Option<PciAddress>), Vec<PciDevice>> = BTreeMap::new();
    for pci in sysfs.pci_devices()?.into_iter().filter(|pci| pci.is_on_vfio().unwrap_or(false)) {
        let number = pci.dir().iommu_group().ok().flatten().map(|group| group.number);
        by_group.entry((number, number.is_none().then(|| pci.address()))).or_default().push(pci);
    }
    let mut found = Vec::new();
    for mut functions in by_group.into_values() {
        // In a group of several cards, the GPU is what a virtual machine asks for.
        functions
            .sort_by_cached_key(|pci| pci.class().map(pci_class::name).ok() != Some("display"));
        if let Some((main, siblings)) = functions.split_first() {
            found
                .extend(device(main.dir(), |device| read_functions(sysfs, main, siblings, device)));
        }
    }
    for dir in sysfs.mediated_devices()? {
        found.extend(device(&dir, |device| read_mediated(sysfs, &dir, device)));
    }
    found.sort_by(|(a, _), (b, _)| a.id.cmp(&b.id));
    Ok(found)
}

/// Returns the device at `dir` as `read` fills it in, or `None` if it was removed meanwhile.
fn device(
    dir: &Dir,
    read: impl FnOnce(&mut Device) -> Result<Option<Group>>,
) -> Option<(Device, Option<Group>)> {
    let mut device = Device::new(DeviceId::fit(dir.name()));
    let group = read(&mut device).unwrap_or_else(|error| {
        device.withheld = Some(error.to_string());
        None
    });
    dir.path().exists().then_some((device, group))
}

fn read_functions(
    sysfs: &Sysfs,
    main: &PciDevice,
    siblings: &[PciDevice],
    device: &mut Device,
) -> Result<Option<Group>> {
    set_from_pci(device, main)?;
    device.set("kind", if main.is_virtual() { "vf" } else { "pci" });
    device.set("pci_address", main.address());
    if let Some((address, driver)) = sysfs.iommu_group_host_member(main)? {
        let reason = format!(
            "{address} is in its IOMMU group, and {driver} drives it; bind that to vfio-pci too"
        );
        device.find(IOMMU_GROUP, Effect::Withheld, reason);
    }
    let addresses = Vec::from_iter(siblings.iter().map(PciDevice::address));
    let list = Value::List(addresses.iter().copied().map(Value::from).collect());
    device.set_known("siblings", (!siblings.is_empty()).then_some(list));
    let members = Vec::from_iter([main].into_iter().chain(siblings).map(PciDevice::dir));
    let group = read_group(sysfs, main.dir().iommu_group()?, &members, device)?;
    Ok(group.map(|group| Group { siblings: addresses, ..group }))
}

fn read_mediated(sysfs: &Sysfs, dir: &Dir, device: &mut Device) -> Result<Option<Group>> {
    let parent = dir.parent();
    if let Ok(address) = parent.name().parse::<PciAddress>() {
        set_from_pci(device, &sysfs.pci_device(address))?;
        device.set("parent_address", address);
    }
    device.parent = Some(DeviceId::fit(parent.name()));
    device.set("kind", "mdev");
    device.set("mdevUUID", dir.name());
    device.set_known("mdev_type", dir.link_name("mdev_type")?);
    device.set_known("mdev_name", dir.optional("mdev_type/name")?);
    let group = read_group(sysfs, dir.iommu_group()?, &[dir], device)?;
    Ok(group.map(|group| Group { is_mediated: true, ..group }))
}

fn set_from_pci(device: &mut Device, pci: &PciDevice) -> Result<()> {
    device.locality = pci.locality()?;
    device.set("class", pci_class::name(pci.class()?));
    device.set("vendor", Value::HexId(pci.vendor()?));
    device.set("device", Value::HexId(pci.device()?));
    device.set_known("driver", pci.driver()?);
    device.set_known("numa_node", device.locality.numa_node);
    Ok(())
}

fn read_group(
    sysfs: &Sysfs,
    group: Option<IommuGroup>,
    members: &[&Dir],
    device: &mut Device,
) -> Result<Option<Group>> {
    let Some(IommuGroup { number, no_iommu: false }) = group else {
        device.withheld = Some(
            "no IOMMU isolates it; turn the IOMMU on in the firmware and the kernel".to_owned(),
        );
        return Ok(None);
    };
    device.set("iommu_group", number);
    let files = members.iter().filter_map(|dir| dir.vfio_device_file().transpose());
    let device_files: Vec<String> = files.collect::<Result<_>>()?;
    let group_file = Some(number.to_string())
        .filter(|name| device_files.is_empty() || sysfs.has_device("vfio", name));
    Ok(Some(Group { is_mediated: false, group_file, device_files, siblings: Vec::new() }))
}
