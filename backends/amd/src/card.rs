//! This module finds the cards, and the partitions that belong to each.

use devplug_sdk::{Device, DeviceId, Locality, PciAddress};
use devplug_sysfs::{Dir, PciDevice, Result, Sysfs};

use crate::topology::{KfdNode, Topology};

/// Later kernels continue this name with a dot, and earlier ones with an underscore.
const PARTITION_PREFIX: &str = "amdgpu_xcp";

/// A PCI function that amdgpu drives.
#[derive(Debug)]
pub(crate) struct Card {
    pub(crate) pci: PciDevice,
    /// This number changes when the driver binds again.
    pub(crate) binding: Option<u64>,
    pub(crate) device: u32,
    pub(crate) model: Option<String>,
    pub(crate) locality: Locality,
    pub(crate) compute_partition: Option<String>,
    pub(crate) memory_partition: Option<String>,
    /// The whole card, or else its partitions. The first is the PCI function's own.
    pub(crate) gpus: Vec<Gpu>,
}

/// What a program sees as one GPU.
#[derive(Debug)]
pub(crate) struct Gpu {
    /// The name of the GPU's directory in sysfs, which is also its ID in AMD's device plugin.
    pub(crate) id: DeviceId,
    /// The names of its files in `/dev/dri`.
    pub(crate) device_files: Vec<String>,
    /// A card that is too old for ROCm has no node.
    pub(crate) node: Option<KfdNode>,
}

/// Returns the cards, and a withheld device for each that cannot be read. `earlier` are the cards
/// of the last scan.
pub(crate) fn read_all(
    sysfs: &Sysfs,
    topology: &Topology,
    earlier: &[Card],
) -> Result<(Vec<Card>, Vec<Device>)> {
    let (mut cards, mut unreadable) = (Vec::new(), Vec::new());
    for pci in sysfs.pci_devices_of("amdgpu")? {
        let earlier = earlier.iter().find(|card| card.address() == pci.address());
        match Card::read(&pci, topology, earlier) {
            Ok(card) => cards.push(card),
            Err(_) if !pci.dir().path().exists() => {}
            Err(error) => {
                unreadable.push(Device::withheld(pci.address().into(), error.to_string()))
            }
        }
    }
    // A card keeps seven of these directories in every mode. Only those in use have a node.
    let platform = sysfs.dir("devices/platform");
    for name in platform.entries("")?.iter().filter(|name| name.starts_with(PARTITION_PREFIX)) {
        if let Ok(gpu) = Gpu::read(&platform.join(name), topology)
            && let Some(KfdNode { slot, .. }) = gpu.node
            && let Some(card) = cards.iter_mut().find(|c| c.node().is_some_and(|n| n.slot == slot))
        {
            card.gpus.push(gpu);
        }
    }
    Ok((cards, unreadable))
}

impl Card {
    fn read(pci: &PciDevice, topology: &Topology, earlier: Option<&Self>) -> Result<Self> {
        // During a reset the driver does not tell the modes, and the card must stay in its resource.
        let mode = |name: &str, known: fn(&Self) -> &Option<String>| match pci.dir().optional(name)
        {
            Ok(mode) if mode.as_deref() != Some("UNKNOWN") => mode,
            _ => known(earlier?).clone(),
        };
        Ok(Self {
            pci: pci.clone(),
            binding: pci.binding(),
            device: pci.device()?,
            model: pci.dir().optional("product_name").unwrap_or_default(),
            locality: pci.locality()?,
            compute_partition: mode("current_compute_partition", |card| &card.compute_partition),
            memory_partition: mode("current_memory_partition", |card| &card.memory_partition),
            gpus: vec![Gpu::read(pci.dir(), topology)?],
        })
    }

    pub(crate) fn address(&self) -> PciAddress {
        self.pci.address()
    }

    /// Returns the ID that stands for all of the card, in faults, cordons and links.
    pub(crate) fn id(&self) -> DeviceId {
        let [whole, partitioned] = self.possible_ids();
        if self.is_partitioned() { partitioned } else { whole }
    }

    /// The first partition has the card's address as its ID, so the parent needs another. If it had
    /// the same, a pod on the first partition would hold all of them.
    pub(crate) fn possible_ids(&self) -> [DeviceId; 2] {
        [self.address().into(), DeviceId::fit(&format!("card-{}", self.address()))]
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        let is_divided = |mode: &str| mode.ends_with("PX") && mode != "SPX";
        self.gpus.len() > 1 || self.compute_partition.as_deref().is_some_and(is_divided)
    }

    /// Returns both modes as AMD's device plugin names a resource after them.
    pub(crate) fn partition_mode(&self) -> Option<String> {
        let (compute, memory) = (self.compute_partition.as_ref()?, self.memory_partition.as_ref()?);
        Some(format!("{compute}_{memory}").to_lowercase())
    }

    /// Returns the node of the whole card, or of its first partition.
    pub(crate) fn node(&self) -> Option<&KfdNode> {
        self.gpus.first()?.node.as_ref()
    }
}

impl Gpu {
    fn read(dir: &Dir, topology: &Topology) -> Result<Self> {
        let mut device_files = dir.entries("drm")?;
        device_files.retain(|name| name.starts_with("card") || name.starts_with("renderD"));
        let minor = device_files.iter().find_map(|name| name.strip_prefix("renderD")?.parse().ok());
        let node = minor.and_then(|minor: u64| topology.nodes.get(&minor)).cloned();
        Ok(Self { id: DeviceId::fit(dir.name()), device_files, node })
    }
}
