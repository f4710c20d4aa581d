//! This module walks sysfs, and reads the functions that it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use devplug_sdk::{Device, DeviceId, Event, Options, PciAddress, Value};
use devplug_sysfs::{
    AuxiliaryDevice, Dir, Error, IommuGroup, PciDevice, Result, Sysfs, VdpaDevice, is_vfio_driver,
    pci_class as class,
};

use crate::cache::Cache;
use crate::hardware::{Card, Function, Hardware, Model, Pci, Role, Vfio};
use crate::parallel::in_parallel;

/// A part of a card that has yet to be read.
enum Child {
    Vf(u32, PciDevice),
    Auxiliary(AuxiliaryDevice),
}

impl Child {
    fn dir(&self) -> &Dir {
        match self {
            Self::Vf(_, vf) => vf.dir(),
            Self::Auxiliary(child) => &child.dir,
        }
    }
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
    vdpa: BTreeMap<String, VdpaDevice>,
    host_members: Mutex<BTreeMap<u32, Option<(PciAddress, String)>>>,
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
            vdpa: BTreeMap::new(),
            host_members: Mutex::default(),
        }
    }

    pub(crate) fn walk(&mut self, events: &[Event]) -> Result<Hardware> {
        let all = self.sysfs.pci_devices()?;
        self.known_vfs.retain(|vf| all.binary_search_by_key(vf, PciDevice::address).is_ok());
        self.cache.prune(&all, events);
        self.begin()?;
        let (mut cards, mut unreadable_devices) = (Vec::new(), Vec::new());
        for pci in all {
            if !self.known_vfs.contains(&pci.address()) && !pci.is_virtual() {
                match self.card(&pci, |_| None, &mut unreadable_devices) {
                    Ok(card) => cards.extend(card),
                    Err(error) => unreadable_devices.extend(unreadable(pci.dir(), &error)),
                }
            }
        }
        Ok(Hardware::new(cards, unreadable_devices))
    }

    /// Reads what all functions of one scan share.
    pub(crate) fn begin(&mut self) -> Result<()> {
        self.host_members = Mutex::default();
        self.vdpa = self.sysfs.vdpa_devices()?;
        Ok(())
    }

    /// Reads `card` again. Unless its parent is among the `named` functions, it keeps the children
    /// that are not. Returns `None` if anything cannot be read.
    pub(crate) fn reread(&mut self, card: &Card, named: &BTreeSet<PciAddress>) -> Option<Card> {
        named.iter().for_each(|address| self.cache.forget(*address));
        let (address, mut unreadable_devices) = (card.parent.pci.address, Vec::new());
        let is_kept =
            |one: &&Arc<Function>| !named.contains(&address) && !named.contains(&one.pci.address);
        let kept = card.children.iter().filter(is_kept);
        let kept = BTreeMap::from_iter(kept.map(|function| (function.id.as_str(), function)));
        let find = |dir: &Dir| kept.get(dir.name()).copied().cloned();
        let card = self.card(&self.sysfs.pci_device(address), find, &mut unreadable_devices);
        card.ok()?.filter(|_| unreadable_devices.is_empty())
    }

    /// Returns whether the function at `address` is a VF, or was one before it was removed.
    pub(crate) fn is_known_vf(&self, address: PciAddress) -> bool {
        self.known_vfs.contains(&address)
    }

    fn wants(&self, class: u32) -> bool {
        self.classes.iter().any(|wanted| wanted == class::name(class))
    }

    /// Reads a card. `kept` may give a child that need not be read.
    fn card(
        &mut self,
        pci: &PciDevice,
        kept: impl Fn(&Dir) -> Option<Arc<Function>>,
        unreadable_devices: &mut Vec<Device>,
    ) -> Result<Option<Card>> {
        let (class, found) = (pci.class()?, pci.children()?);
        let (has_vfs, is_wanted) = (!found.virtual_functions.is_empty(), self.wants(class));
        if !is_wanted && !has_vfs {
            return Ok(None);
        }
        let role = if has_vfs || pci.is_physical() { Role::Physical } else { Role::Plain };
        let parent =
            self.pci(pci, &Model::new()).and_then(|facts| self.pci_function(pci, facts, role))?;
        let has_vfs_or_sfs = has_vfs || found.auxiliary.iter().any(|child| child.kind == "sf");
        self.known_vfs.extend(found.virtual_functions.iter().map(|(_, address)| address));
        let vfs = found
            .virtual_functions
            .iter()
            .map(|(index, address)| Child::Vf(*index, self.sysfs.pci_device(*address)));
        let auxiliary = found
            .auxiliary
            .into_iter()
            .filter(|child| is_wanted && self.aux_types.contains(&child.kind));
        let all = Vec::from_iter(
            vfs.chain(auxiliary.map(Child::Auxiliary)).map(|child| (kept(child.dir()), child)),
        );
        let unread =
            Vec::from_iter(all.iter().filter(|(kept, _)| kept.is_none()).map(|(_, child)| child));
        let model = Model::new();
        let mut read =
            in_parallel(&unread, |child| self.child(child, &parent.pci, &model)).into_iter();
        let mut children = Vec::new();
        for (kept, child) in &all {
            match kept
                .clone()
                .map(|kept| Ok(Some(kept)))
                .or_else(|| read.next())
                .unwrap_or(Ok(None))
            {
                Ok(function) => children.extend(function),
                Err(error) => unreadable_devices.extend(unreadable(child.dir(), &error)),
            }
        }
        Ok(Some(Card { parent: parent.into(), is_wanted, has_vfs_or_sfs, children }))
    }

    /// Returns `None` for a VF of a class that the config does not ask for.
    fn child(
        &self,
        child: &Child,
        parent: &Arc<Pci>,
        model: &Model,
    ) -> Result<Option<Arc<Function>>> {
        let function = match child {
            Child::Vf(index, vf) => {
                let vf = vf.opened()?;
                let (facts, role) = (self.pci(&vf, model)?, Role::Virtual { index: *index });
                self.wants(facts.class).then(|| self.pci_function(&vf, facts, role)).transpose()?
            }
            Child::Auxiliary(child) => Some(self.auxiliary_function(child, parent)?),
        };
        Ok(function.map(Arc::new))
    }

    fn pci(&self, device: &PciDevice, model: &Model) -> Result<Arc<Pci>> {
        self.cache.get(device, Instant::now(), || Pci::read(device, model).map(Arc::new))
    }

    fn pci_function(&self, device: &PciDevice, pci: Arc<Pci>, role: Role) -> Result<Function> {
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

    fn auxiliary_function(&self, child: &AuxiliaryDevice, parent: &Arc<Pci>) -> Result<Function> {
        let role = Role::Auxiliary {
            kind: child.kind.clone(),
            index: child.dir.number("sfnum")?,
            is_bound: child.dir.link_name("driver")?.is_some(),
        };
        self.function(&child.dir, role, parent)
    }

    fn function(&self, dir: &Dir, role: Role, pci: &Arc<Pci>) -> Result<Function> {
        let is_auxiliary = matches!(role, Role::Auxiliary { .. });
        let rdma = (is_auxiliary || pci.has_rdma).then(|| dir.rdma_devices()).transpose()?;
        let interfaces =
            (is_auxiliary || pci.has_interfaces).then(|| dir.interfaces()).transpose()?;
        let rdma = rdma.unwrap_or_default();
        let mut device_files =
            if rdma.is_empty() { BTreeMap::new() } else { dir.rdma_device_files()? };
        let with_device_files = |name: String| {
            let device_files = device_files.remove(&name).unwrap_or_default();
            (name, device_files)
        };
        let vdpa = self.vdpa.get(dir.name()).cloned();
        let vdpa_interfaces = vdpa.as_ref().and_then(|vdpa| vdpa.dir.virtio_interfaces().ok()?);
        Ok(Function {
            id: DeviceId::fit(dir.name()),
            rdma: rdma.into_iter().map(with_device_files).collect(),
            vdpa,
            vdpa_interfaces: vdpa_interfaces.unwrap_or_default(),
            interfaces: interfaces.flatten(),
            dir: Dir::new(dir.path().into()),
            vfio: None,
            uio: None,
            role,
            pci: Arc::clone(pci),
        })
    }

    /// Returns another member of the IOMMU group that a host driver uses.
    fn host_member(
        &self,
        device: &PciDevice,
        group: IommuGroup,
    ) -> Result<Option<(PciAddress, String)>> {
        let members = || self.host_members.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = members().get(&group.number) {
            return Ok(known.clone());
        }
        let host_member = self.sysfs.iommu_group_host_member(device)?;
        members().insert(group.number, host_member.clone());
        Ok(host_member)
    }
}

/// Returns a withheld device for a function that could not be read, or `None` if the function was
/// removed during the walk.
fn unreadable(dir: &Dir, error: &Error) -> Option<Device> {
    dir.path().exists().then(|| Device::withheld(DeviceId::fit(dir.name()), error.to_string()))
}
