//! This module turns the hardware into devices, with their attributes and findings.
//!
//! An attribute must not change when a cable is pulled or a pod takes the device's interface,
//! because resources match on it. Attributes therefore come from the PF where possible, and
//! otherwise from the notes.

use devplug_sdk::{Device, Effect, Kind, Notes, Snapshot, Value};
use devplug_sysfs::{Sysfs, pci_class as class};

use crate::describe::{IN_USE, IOMMU_GROUP, LINK};
use crate::hardware::{Card, Function, Hardware, Role};
use crate::in_use::Addresses;
use crate::notes::ScanNotes;
use crate::ports::{ETHER, INFINIBAND, Port, Ports, link_type};
use crate::queries::{Query, QueryReader, QueryResult};
use crate::routes::NodeNetwork;
use crate::vf_ports::VfPorts;
use crate::{interface_name, link};

/// Only this driver names its DDP package in devlink.
const DDP_DRIVER: &str = "ice";

/// The functions to report, with their cards.
pub(crate) type Selection<'a> = [(&'a Card, Vec<&'a Function>)];

/// What the node does with its interfaces, which can concern any function.
#[derive(Default, PartialEq)]
pub(crate) struct NodeUse {
    network: NodeNetwork,
    pub(crate) addresses: Addresses,
}

pub(crate) struct SnapshotBuilder<'a> {
    sysfs: &'a Sysfs,
    reader: &'a mut QueryReader,
    notes: ScanNotes<'a>,
}

impl<'a> SnapshotBuilder<'a> {
    pub(crate) fn new(sysfs: &'a Sysfs, reader: &'a mut QueryReader, old_notes: &'a Notes) -> Self {
        Self { sysfs, reader, notes: ScanNotes::new(old_notes) }
    }

    /// Returns the selected functions as devices, with the notes about them and their cards.
    pub(crate) fn build(
        mut self,
        hardware: &Hardware,
        selection: &Selection,
    ) -> (Snapshot, NodeUse) {
        let cards = selection.iter().map(|(card, _)| *card);
        let network = NodeNetwork::read(self.sysfs, self.reader, (hardware, cards), self.notes.old);
        network.save(&mut self.notes.new);
        let addresses = Addresses::read(self.reader);
        let mut devices = hardware.unreadable.clone();
        for (card, functions) in selection {
            let ports = Ports::read(self.sysfs, &card.parent, self.reader, &mut self.notes);
            let vf_ports = VfPorts::read(self.sysfs, &card.parent, &ports);
            let ddp_profile = self.ddp_profile(&card.parent);
            let have_all_leases = addresses.have_all_leases(card);
            for function in functions {
                let number = vf_ports.only_port(function, self.reader, &mut self.notes);
                let mut device = self.device(function, card, &ports, number);
                set(&mut device, "ddp_profile", Kind::String, ddp_profile.clone());
                network.check_default_route(function, card, &mut device);
                let leases = device.parent.is_some().then_some(have_all_leases);
                // An entry that ignores a NIC's default route has to accept its address too.
                if let Some(reason) = addresses.use_of(function, leases, &mut self.notes)
                    && !network.has_default_route(function)
                {
                    device.find(IN_USE, Effect::Withheld, reason);
                }
                devices.push(device);
            }
        }
        let snapshot = Snapshot { devices, notes: self.notes.new, ..Snapshot::default() };
        (snapshot, NodeUse { network, addresses })
    }

    fn ddp_profile(&mut self, parent: &Function) -> QueryResult {
        if parent.pci.driver.as_deref() != Some(DDP_DRIVER) || !self.sysfs.is_live() {
            return Ok(None);
        }
        let first = parent.interfaces.iter().flatten().next();
        let index = first.and_then(|interface| interface.index().ok()?);
        Query::Ddp(parent.pci.address, index).get(self.reader, Some(parent.pci.address))
    }

    /// Returns the device for `function`, which is on the port with this `number`, or else may be
    /// on any.
    fn device(
        &mut self,
        function: &Function,
        card: &Card,
        ports: &Ports,
        number: Option<u32>,
    ) -> Device {
        let mut device = identity(function);
        let card_address = Some(card.parent.pci.address);
        let is_usable = |port: &&Port| number.is_none_or(|number| port.number == number);
        let usable = Vec::from_iter(ports.all.iter().filter(is_usable));
        if function.id != card.parent.id {
            device.parent = Some(card.parent.id.clone());
            device.set("pf_address", card.parent.pci.address);
            set(&mut device, "pf_name", Kind::String, ports.name.clone());
        } else if function.is_network() {
            let name = interface_name::of(function, ports, &mut self.notes);
            set(&mut device, "interface", Kind::String, name);
        }
        if let Some(number) = number {
            device.set("pf_port", number);
            device.set_known("pf_port_name", usable.iter().find_map(|port| port.name()));
        }
        let link_type = usable.iter().find_map(|port| port.link_type);
        let link_type = link_type.or(ports.link_type).or_else(|| own_link_type(function));
        device.set_known("link_type", link_type);
        set(&mut device, "link_speed", Kind::Integer, ports.speed(&usable));
        if let Some(file) = function.pci.acpi_index.clone() {
            let index = Query::Constant(file).get(self.reader, card_address);
            set(&mut device, "acpi_index", Kind::Integer, index);
        }
        if let (Some(INFINIBAND), Some((name, _))) = (link_type, function.rdma.first()) {
            let file = function.dir.partition_key(name);
            let key = file
                .map_or(Ok(None), |file| Query::LinkDependent(file).get(self.reader, card_address));
            let key = self.notes.or_last_known(format!("pkey {}", function.id), key);
            set(&mut device, "pkey", Kind::HexId, key);
        }
        device.withheld = withheld_reason(function, card).map(str::to_owned);
        let outages = Vec::from_iter(usable.iter().map(|port| port.outage.as_ref()));
        if let Some(reason) = link::problem(function, &outages, device.parent.is_some()) {
            device.find(LINK, Effect::Unhealthy, reason);
        }
        check_iommu_group(&mut device, function);
        device
    }
}

/// Returns a device with the attributes that the function does not inherit from its port.
fn identity(function: &Function) -> Device {
    let (pci, mut device) = (&function.pci, Device::new(function.id.clone()));
    device.locality = pci.locality.clone();
    match &function.role {
        Role::Plain => device.set("kind", "plain"),
        Role::Physical => device.set("kind", "pf"),
        Role::Virtual { index } => {
            device.set("kind", "vf");
            device.set("vf_index", *index);
        }
        Role::Auxiliary { kind, index, .. } => {
            device.set("kind", if kind == "sf" { "sf" } else { "aux" });
            device.set("aux_type", kind.as_str());
            device.set_known("sf_index", *index);
        }
    }
    device.set_known("pci_address", (!function.is_auxiliary()).then_some(pci.address));
    device.set("class", class::name(pci.class));
    device.set("class_id", Value::HexId(pci.class));
    device.set("vendor", Value::HexId(pci.vendor));
    device.set("device", Value::HexId(pci.device));
    device.set_known("driver", pci.driver.as_deref());
    device.set("rdma", !function.rdma.is_empty());
    device.set_known("vdpa_type", function.vdpa_type());
    device.set_known("numa_node", pci.locality.numa_node);
    device.set_known("iommu_group", pci.group.map(|group| group.number));
    device
}

fn set(device: &mut Device, name: &str, kind: Kind, result: QueryResult) {
    match result.map(|text| text.map(|text| kind.parse(&text)).transpose()) {
        Ok(Ok(value)) => device.set_known(name, value),
        _ => device.unknown.push(name.to_owned()),
    }
}

/// Returns the type of the function's own link. While its interface is in a pod, the PCI class
/// gives the type.
fn own_link_type(function: &Function) -> Option<&'static str> {
    match (function.interfaces.as_ref()?.first(), function.pci.class) {
        (Some(interface), _) => link_type(interface),
        (None, 0x0200) => Some(ETHER),
        (None, 0x0207) => Some(INFINIBAND),
        (None, _) => None,
    }
}

/// Returns the reason why the function cannot be offered under any config.
fn withheld_reason(function: &Function, card: &Card) -> Option<&'static str> {
    let is_unbound = matches!(function.role, Role::Auxiliary { is_bound: false, .. });
    let is_whole_card = function.id == card.parent.id || function.is_component_of_parent();
    if is_whole_card && card.has_vfs_or_sfs && function.is_network() {
        Some("it has VFs or subfunctions")
    } else if is_unbound || function.pci.driver.is_none() {
        Some("no driver is bound to it")
    } else if function.vfio.is_some() && function.pci.group.is_none() {
        Some("it is bound to VFIO but has no IOMMU group")
    } else {
        None
    }
}

/// Adds the findings for a VFIO device's IOMMU group. Whoever opens a group can drive all its
/// members.
fn check_iommu_group(device: &mut Device, function: &Function) {
    let (Some(vfio), Some(group)) = (&function.vfio, function.pci.group) else { return };
    let shares = format!("it shares IOMMU group {}", group.number);
    if let Some((address, driver)) = &vfio.host_member {
        let reason = format!("{shares} with {address}, which {driver} drives");
        device.find(IOMMU_GROUP, Effect::Withheld, reason);
    }
    device.find(IOMMU_GROUP, Effect::Shares(format!("group {}", group.number)), shares);
}
