//! This module walks sysfs, and reads each function's attributes, except those whose reads can
//! block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use devplug_sdk::{Device, DeviceId, Event, Locality, Options, PciAddress, Value};
use devplug_sysfs::{
    AuxiliaryDevice, BlockingFile, Dir, Error, Interface, IommuGroup, PciDevice, RdmaPort, Result,
    Sysfs, VdpaDevice, is_vfio_driver, pci_class as class,
};

use crate::cache::Cache;

/// The hardware that one walk of sysfs found.
#[derive(Debug, Default)]
pub(crate) struct Hardware {
    pub(crate) cards: Vec<Card>,
    pub(crate) unreadable: Vec<Device>,
}

/// A PCI function that is not a VF, with its VFs and auxiliary devices.
#[derive(Debug)]
pub(crate) struct Card {
    pub(crate) parent: Function,
    /// Whether the config asks for the parent's PCI class.
    pub(crate) is_wanted: bool,
    /// Whether the parent has VFs or subfunctions, even ones that the config does not ask for.
    pub(crate) has_vfs_or_sfs: bool,
    pub(crate) children: Vec<Function>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    Physical,
    Virtual { index: u32 },
    Auxiliary { kind: String, index: Option<u32>, is_bound: bool },
}

/// A PCI function or an auxiliary device.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) id: DeviceId,
    pub(crate) role: Role,
    pub(crate) dir: Dir,
    /// The PCI facts. An auxiliary device has those of its parent.
    pub(crate) pci: Arc<Pci>,
    /// The function's interfaces. The list is empty if they are in a pod's namespace.
    pub(crate) interfaces: Option<Vec<Interface>>,
    pub(crate) vfio: Option<Vfio>,
    pub(crate) uio: Option<String>,
    /// The name of each RDMA device, with its device files.
    pub(crate) rdma: Vec<(String, Vec<String>)>,
    pub(crate) vdpa: Option<VdpaDevice>,
}

/// The facts about a function that stay the same while its driver is bound.
#[derive(Debug)]
pub(crate) struct Pci {
    pub(crate) address: PciAddress,
    pub(crate) class: u32,
    pub(crate) vendor: u32,
    pub(crate) device: u32,
    pub(crate) driver: Option<String>,
    pub(crate) group: Option<IommuGroup>,
    pub(crate) locality: Locality,
    pub(crate) acpi_index: Option<BlockingFile>,
    has_interfaces: bool,
    has_rdma: bool,
    vfio_device_file: Option<String>,
    uio_device_file: Option<String>,
}

/// The facts about a function that is bound to VFIO.
#[derive(Debug)]
pub(crate) struct Vfio {
    /// The function's device file for iommufd.
    pub(crate) device_file: Option<String>,
    /// Another function in the IOMMU group that the host uses, with its driver.
    pub(crate) host_member: Option<(PciAddress, String)>,
}

pub(crate) struct Walker {
    sysfs: Sysfs,
    classes: Vec<String>,
    aux_types: Vec<String>,
    /// The addresses that have been seen as VFs. A VF that is being removed loses its link to the
    /// PF first, and can linger as long as a process has it open. It must not be taken for a plain
    /// NIC.
    known_vfs: BTreeSet<PciAddress>,
    cache: Cache<Arc<Pci>>,
    // Each walk reads these maps once, and uses them for many functions.
    rdma_device_files: BTreeMap<String, Vec<String>>,
    vdpa: BTreeMap<String, VdpaDevice>,
    host_members: BTreeMap<u32, Option<(PciAddress, String)>>,
}

impl Walker {
    pub(crate) fn new(sysfs: Sysfs, options: &Options) -> Self {
        let list = |key: &str, default: &str| match options.get(key) {
            Some(given) => given.items().iter().map(Value::to_string).collect(),
            None => vec![default.to_owned()],
        };
        Self {
            sysfs,
            classes: list("classes", class::NETWORK),
            aux_types: list("aux_types", "sf"),
            known_vfs: BTreeSet::new(),
            cache: Cache::default(),
            rdma_device_files: BTreeMap::new(),
            vdpa: BTreeMap::new(),
            host_members: BTreeMap::new(),
        }
    }

    pub(crate) fn walk(&mut self, events: &[Event]) -> Result<Hardware> {
        let all = self.sysfs.pci_devices()?;
        self.known_vfs.retain(|vf| all.binary_search_by_key(vf, PciDevice::address).is_ok());
        (self.rdma_device_files, self.vdpa) =
            (self.sysfs.rdma_device_files()?, self.sysfs.vdpa_devices()?);
        self.host_members.clear();
        self.cache.prune(&all, events);
        let mut hardware = Hardware::default();
        for pci in all {
            if !self.known_vfs.contains(&pci.address()) && !pci.is_virtual() {
                match self.card(&pci, &mut hardware.unreadable) {
                    Ok(card) => hardware.cards.extend(card),
                    Err(error) => hardware.unreadable.extend(unreadable(pci.dir(), &error)),
                }
            }
        }
        Ok(hardware)
    }

    fn wants(&self, class: u32) -> bool {
        self.classes.iter().any(|wanted| wanted == class::name(class))
    }

    fn card(
        &mut self,
        pci: &PciDevice,
        unreadable_devices: &mut Vec<Device>,
    ) -> Result<Option<Card>> {
        let (class, found) = (pci.class()?, pci.children()?);
        let (has_vfs, is_wanted) = (!found.virtual_functions.is_empty(), self.wants(class));
        if !is_wanted && !has_vfs {
            return Ok(None);
        }
        let role = if has_vfs || pci.is_physical() { Role::Physical } else { Role::Plain };
        let parent = self.pci(pci).and_then(|facts| self.pci_function(pci, facts, role))?;
        let has_vfs_or_sfs = has_vfs || found.auxiliary.iter().any(|child| child.kind == "sf");
        let mut children = Vec::new();
        let mut keep = |dir: &Dir, read: Result<Option<Function>>| match read {
            Ok(function) => children.extend(function),
            Err(error) => unreadable_devices.extend(unreadable(dir, &error)),
        };
        for (index, address) in found.virtual_functions {
            self.known_vfs.insert(address);
            let vf = self.sysfs.pci_device(address);
            let read = self.pci(&vf).and_then(|facts| {
                let role = Role::Virtual { index };
                self.wants(facts.class).then(|| self.pci_function(&vf, facts, role)).transpose()
            });
            keep(vf.dir(), read);
        }
        for child in found.auxiliary {
            if is_wanted && self.aux_types.contains(&child.kind) {
                keep(&child.dir, self.auxiliary_function(&child, &parent.pci).map(Some));
            }
        }
        Ok(Some(Card { parent, is_wanted, has_vfs_or_sfs, children }))
    }

    fn pci(&mut self, device: &PciDevice) -> Result<Arc<Pci>> {
        self.cache.get(device, Instant::now(), || Pci::read(device).map(Arc::new))
    }

    fn pci_function(&mut self, device: &PciDevice, pci: Arc<Pci>, role: Role) -> Result<Function> {
        let mut function = self.function(device.dir(), role, &pci)?;
        if pci.driver.as_deref().is_some_and(is_vfio_driver) {
            let host_member = pci.group.map(|group| self.host_member(device, group));
            let host_member = host_member.transpose()?.flatten();
            function.vfio = Some(Vfio { device_file: pci.vfio_device_file.clone(), host_member });
        } else if pci.driver.as_deref() == Some("virtio-pci") {
            function.interfaces = device.dir().virtio_interfaces()?.or(function.interfaces);
        } else {
            function.uio.clone_from(&pci.uio_device_file);
        }
        Ok(function)
    }

    fn auxiliary_function(
        &mut self,
        child: &AuxiliaryDevice,
        parent: &Arc<Pci>,
    ) -> Result<Function> {
        let role = Role::Auxiliary {
            kind: child.kind.clone(),
            index: child.dir.number("sfnum")?,
            is_bound: child.dir.link_name("driver")?.is_some(),
        };
        self.function(&child.dir, role, parent)
    }

    fn function(&mut self, dir: &Dir, role: Role, pci: &Arc<Pci>) -> Result<Function> {
        let is_auxiliary = matches!(role, Role::Auxiliary { .. });
        let rdma = (is_auxiliary || pci.has_rdma).then(|| dir.rdma_devices()).transpose()?;
        let interfaces =
            (is_auxiliary || pci.has_interfaces).then(|| dir.interfaces()).transpose()?;
        let with_device_files = |name: String| {
            let device_files = self.rdma_device_files.get(&name).cloned().unwrap_or_default();
            (name, device_files)
        };
        Ok(Function {
            id: DeviceId::fit(dir.name()),
            rdma: rdma.into_iter().flatten().map(with_device_files).collect(),
            vdpa: self.vdpa.remove(dir.name()),
            interfaces: interfaces.flatten(),
            dir: dir.clone(),
            vfio: None,
            uio: None,
            role,
            pci: Arc::clone(pci),
        })
    }

    /// Returns another member of the IOMMU group that a host driver uses.
    fn host_member(
        &mut self,
        device: &PciDevice,
        group: IommuGroup,
    ) -> Result<Option<(PciAddress, String)>> {
        if let Some(known) = self.host_members.get(&group.number) {
            return Ok(known.clone());
        }
        let host_member = self.sysfs.iommu_group_host_member(device)?;
        self.host_members.insert(group.number, host_member.clone());
        Ok(host_member)
    }
}

impl Pci {
    fn read(device: &PciDevice) -> Result<Self> {
        let (driver, has_interfaces) = (device.driver()?, device.has_interfaces());
        let is_on_vfio = driver.as_deref().is_some_and(is_vfio_driver);
        Ok(Self {
            address: device.address(),
            class: device.class()?,
            vendor: device.vendor()?,
            device: device.device()?,
            group: device.dir().iommu_group()?,
            locality: device.locality()?,
            acpi_index: device.acpi_index(),
            has_rdma: device.has_rdma(),
            vfio_device_file: if is_on_vfio { device.dir().vfio_device_file()? } else { None },
            uio_device_file: if is_on_vfio || has_interfaces {
                None
            } else {
                device.uio_device_file()?
            },
            has_interfaces,
            driver,
        })
    }
}

impl Function {
    /// Returns `vhost` or `virtio`, after the driver of the function's vDPA device.
    pub(crate) fn vdpa_type(&self) -> Option<&str> {
        self.vdpa.as_ref()?.driver.as_deref()?.strip_suffix("_vdpa")
    }

    /// Returns the function's own interfaces, and those of its vDPA device under the virtio driver.
    pub(crate) fn all_interfaces(&self) -> Vec<Interface> {
        let virtio = self.vdpa.as_ref().and_then(|vdpa| vdpa.dir.virtio_interfaces().ok()?);
        self.interfaces.clone().into_iter().chain(virtio).flatten().collect()
    }

    /// Returns the ports of the function's RDMA devices, as far as they can be read.
    pub(crate) fn rdma_ports(&self) -> Vec<RdmaPort> {
        self.rdma.iter().flat_map(|(name, _)| self.dir.rdma_ports(name)).flatten().collect()
    }

    /// Returns whether the function is bound to VFIO or uio, for a program to drive.
    pub(crate) fn is_in_user_space(&self) -> bool {
        self.vfio.is_some() || self.uio.is_some()
    }

    pub(crate) fn is_auxiliary(&self) -> bool {
        matches!(self.role, Role::Auxiliary { .. })
    }

    /// Returns whether this is an auxiliary device other than a subfunction. Such a device is one
    /// facility of its parent, and not separate hardware.
    pub(crate) fn is_component_of_parent(&self) -> bool {
        matches!(&self.role, Role::Auxiliary { kind, .. } if kind != "sf")
    }

    pub(crate) fn is_network(&self) -> bool {
        class::name(self.pci.class) == class::NETWORK
    }
}

/// Returns a withheld device for a function that could not be read, or `None` if the function was
/// removed during the walk.
fn unreadable(dir: &Dir, error: &Error) -> Option<Device> {
    dir.path().exists().then(|| Device::withheld(DeviceId::fit(dir.name()), error.to_string()))
}
