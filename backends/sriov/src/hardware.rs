//! This module defines what is known of each function, apart from attributes whose reads can block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use devplug_sdk::{Device, DeviceId, Locality, PciAddress};
use devplug_sysfs::{
    BlockingFile, Dir, Interface, IommuGroup, PciDevice, RdmaPort, Result, VdpaDevice,
    is_vfio_driver, pci_class as class,
};

/// The hardware as the latest scan found it.
#[derive(Debug, Default)]
pub(crate) struct Hardware {
    pub(crate) cards: Vec<Card>,
    pub(crate) unreadable: Vec<Device>,
    by_id: BTreeMap<DeviceId, (usize, Arc<Function>)>,
    by_interface: BTreeMap<String, DeviceId>,
    /// The functions that are bound to VFIO, by their IOMMU group.
    on_vfio: BTreeMap<u32, Vec<DeviceId>>,
}

/// A PCI function that is not a VF, with its VFs and auxiliary devices.
#[derive(Debug)]
pub(crate) struct Card {
    pub(crate) parent: Arc<Function>,
    /// Whether the config asks for the parent's PCI class.
    pub(crate) is_wanted: bool,
    /// Whether the parent has VFs or subfunctions, even ones that the config does not ask for.
    pub(crate) has_vfs_or_sfs: bool,
    pub(crate) children: Vec<Arc<Function>>,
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
    /// The interfaces of the vDPA device, which it has under the virtio driver.
    pub(crate) vdpa_interfaces: Vec<Interface>,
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
    pub(crate) has_interfaces: bool,
    pub(crate) has_rdma: bool,
    pub(crate) vfio_device_file: Option<String>,
    pub(crate) uio_device_file: Option<String>,
}

/// The class and the device ID of a function, once they have been read. The kernel gives all VFs of a
/// PF the same.
pub(crate) type Model = OnceLock<(u32, u32)>;

/// The facts about a function that is bound to VFIO.
#[derive(Debug)]
pub(crate) struct Vfio {
    /// The function's device file for iommufd.
    pub(crate) device_file: Option<String>,
    /// Another function in the IOMMU group that the host uses, with its driver.
    pub(crate) host_member: Option<(PciAddress, String)>,
}

impl Hardware {
    pub(crate) fn new(cards: Vec<Card>, unreadable: Vec<Device>) -> Self {
        let mut hardware = Self { unreadable, ..Self::default() };
        for (index, card) in cards.iter().enumerate() {
            card.functions().for_each(|function| hardware.add(index, function));
        }
        Self { cards, ..hardware }
    }

    /// Returns the function with this ID, and the index of its card.
    pub(crate) fn function(&self, id: &str) -> Option<(usize, &Function)> {
        self.by_id.get(id).map(|(card, function)| (*card, &**function))
    }

    /// Returns the function that has the interface with this name.
    pub(crate) fn owner_of(&self, interface: &str) -> Option<&Function> {
        Some(self.function(self.by_interface.get(interface)?.as_str())?.1)
    }

    /// Returns the names of all functions' interfaces.
    pub(crate) fn interface_names(&self) -> impl Iterator<Item = &str> {
        self.by_interface.keys().map(String::as_str)
    }

    /// Returns whether another function in the IOMMU group of `function` is bound to VFIO.
    pub(crate) fn has_vfio_beside(&self, function: &Function) -> bool {
        let members = function.pci.group.and_then(|group| self.on_vfio.get(&group.number));
        members.into_iter().flatten().any(|id| *id != function.id)
    }

    /// Puts `card` in place of the one with this index. Returns the functions that only the earlier
    /// card had, or had in another state.
    pub(crate) fn replace_card(&mut self, index: usize, card: Card) -> Vec<Arc<Function>> {
        let kept = BTreeSet::from_iter(card.functions().map(Arc::as_ptr));
        let old = std::mem::replace(&mut self.cards[index], card);
        let replaced = old.functions().filter(|function| !kept.contains(&Arc::as_ptr(function)));
        let replaced = Vec::from_iter(replaced.cloned());
        for function in &replaced {
            self.by_id.remove(&function.id);
            // Another function may have taken the name by now.
            for interface in function.all_interfaces() {
                let name = interface.name();
                if self.by_interface.get(name) == Some(&function.id) {
                    self.by_interface.remove(name);
                }
            }
            let group = function.pci.group.and_then(|group| self.on_vfio.get_mut(&group.number));
            group.into_iter().for_each(|members| members.retain(|id| *id != function.id));
        }
        let new = self.cards[index].functions().filter(|one| !self.by_id.contains_key(&one.id));
        Vec::from_iter(new.cloned()).iter().for_each(|function| self.add(index, function));
        replaced
    }

    fn add(&mut self, card: usize, function: &Arc<Function>) {
        let id = &function.id;
        self.by_id.insert(id.clone(), (card, Arc::clone(function)));
        let names = function.all_interfaces().map(|interface| interface.name().to_owned());
        self.by_interface.extend(names.map(|name| (name, id.clone())));
        if let (Some(_), Some(group)) = (&function.vfio, function.pci.group) {
            self.on_vfio.entry(group.number).or_default().push(id.clone());
        }
    }
}

impl Card {
    /// Returns the parent, and then its children.
    pub(crate) fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        [&self.parent].into_iter().chain(&self.children)
    }

    /// Returns the functions that are reported as devices, in their order.
    pub(crate) fn reported(&self) -> impl Iterator<Item = &Function> {
        self.functions().skip(usize::from(!self.is_wanted)).map(Arc::as_ref)
    }
}

impl Pci {
    pub(crate) fn read(device: &PciDevice, model: &Model) -> Result<Self> {
        let read = || Ok((device.class()?, device.device()?)).map(|new| *model.get_or_init(|| new));
        let (class, device_id) = model.get().map_or_else(read, |known| Ok(*known))?;
        let (driver, has_interfaces) = (device.driver()?, device.has_interfaces());
        let is_on_vfio = driver.as_deref().is_some_and(is_vfio_driver);
        Ok(Self {
            address: device.address(),
            class,
            vendor: device.vendor()?,
            device: device_id,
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

    /// Returns the function's own interfaces, and those of its vDPA device.
    pub(crate) fn all_interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces.iter().flatten().chain(&self.vdpa_interfaces)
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
