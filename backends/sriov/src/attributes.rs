//! This module turns the hardware into devices, with their attributes and findings.
//!
//! An attribute must not change when a cable is pulled or a pod takes the device's interface,
//! because resources match on it. Attributes therefore come from the PF where possible, and
//! otherwise from the notes.

use devplug_sdk::{Device, Effect, Kind, Notes, Snapshot, Value};
use devplug_sysfs::{Interface, Link, Sysfs};
use nix::libc::{ARPHRD_ETHER, ARPHRD_INFINIBAND};

use crate::class;
use crate::describe::{IOMMU_GROUP, LINK};
use crate::hardware::{Card, Function, Hardware, Role};
use crate::queries::{Query, QueryReader, QueryResult};
use crate::routes::NodeNetwork;

/// Only this driver names its DDP package in devlink.
const DDP_DRIVER: &str = "ice";
const ETHER: &str = "ether";
const INFINIBAND: &str = "infiniband";

pub(crate) struct SnapshotBuilder<'a> {
    sysfs: &'a Sysfs,
    reader: &'a mut QueryReader,
    old_notes: &'a Notes,
    notes: Notes,
}

/// The facts about a card's port, which its VFs and auxiliary devices inherit.
struct Port {
    name: QueryResult,
    link: Option<Link>,
    link_type: Option<&'static str>,
    speed: QueryResult,
    ddp_profile: QueryResult,
}

impl<'a> SnapshotBuilder<'a> {
    pub(crate) fn new(sysfs: &'a Sysfs, reader: &'a mut QueryReader, old_notes: &'a Notes) -> Self {
        Self { sysfs, reader, old_notes, notes: Notes::new() }
    }

    pub(crate) fn build(mut self, hardware: &Hardware) -> Snapshot {
        let network = NodeNetwork::read(self.sysfs, self.reader, hardware, self.old_notes);
        network.save(&mut self.notes);
        let mut devices = hardware.unreadable.clone();
        for card in &hardware.cards {
            let port = self.port(&card.parent);
            for function in card.is_wanted.then_some(&card.parent).into_iter().chain(&card.children)
            {
                let mut device = self.device(function, card, &port);
                network.check_default_route(function, card, &mut device);
                devices.push(device);
            }
        }
        Snapshot { devices, notes: self.notes, ..Snapshot::default() }
    }

    fn port(&mut self, parent: &Function) -> Port {
        let address = parent.pci.address;
        let found = self.uplink(parent);
        let uplink = found.clone().ok().flatten();
        let speed = uplink.and_then(Interface::speed);
        let speed =
            speed.map_or(Ok(None), |f| Query::LinkDependent(f).get(self.reader, Some(address)));
        let speed = speed.map(|text| text.filter(|text| text.parse::<i32>().is_ok_and(|n| n > 0)));
        let first = parent.interfaces.iter().flatten().next();
        let index = first.and_then(|interface| interface.index().ok()?);
        let ddp_profile = match parent.pci.driver.as_deref() {
            Some(DDP_DRIVER) if self.sysfs.is_live() => {
                Query::Ddp(address, index).get(self.reader, Some(address))
            }
            _ => Ok(None),
        };
        Port {
            link: uplink.and_then(|interface| interface.link().ok()?),
            link_type: first.and_then(link_type),
            speed: self.or_last_known(format!("link_speed {address}"), speed),
            ddp_profile,
            name: found.map(|uplink| uplink.map(|interface| interface.name().to_owned())),
        }
    }

    /// Returns the PF's own interface. In switchdev mode a PF also has a representor for each VF
    /// and subfunction. The uplink's port is named like `p0`, or has no name under old drivers.
    fn uplink<'f>(&mut self, parent: &'f Function) -> Result<Option<&'f Interface>, String> {
        let all = parent.interfaces.as_deref().unwrap_or_default();
        if all.len() < 2 {
            return Ok(all.first());
        }
        let card_address = Some(parent.pci.address);
        let ask = |interface: &Interface| {
            interface
                .port_name()
                .map_or(Ok(None), |f| Query::Constant(f).get(self.reader, card_address))
        };
        let names: Vec<QueryResult> = all.iter().map(ask).collect();
        let is_uplink =
            |name: &str| name.strip_prefix('p').is_some_and(|n| n.parse::<u32>().is_ok());
        let named = names.iter().position(|name| matches!(name, Ok(Some(name)) if is_uplink(name)));
        if let (None, Some(Err(reason))) = (named, names.iter().find(|name| name.is_err())) {
            return Err(reason.clone());
        }
        Ok(all.get(named.or(names.iter().position(|name| *name == Ok(None))).unwrap_or(0)))
    }

    fn device(&mut self, function: &Function, card: &Card, port: &Port) -> Device {
        let mut device = identity(function);
        let card_address = Some(card.parent.pci.address);
        if function.id != card.parent.id {
            device.parent = Some(card.parent.id.clone());
            device.set("pf_address", card.parent.pci.address);
            set(&mut device, "pf_name", Kind::String, port.name.clone());
        }
        let link_type = port.link_type.or_else(|| own_link_type(function));
        device.set_known("link_type", link_type);
        set(&mut device, "link_speed", Kind::Integer, port.speed.clone());
        set(&mut device, "ddp_profile", Kind::String, port.ddp_profile.clone());
        if let Some(file) = function.pci.acpi_index.clone() {
            let index = Query::Constant(file).get(self.reader, card_address);
            set(&mut device, "acpi_index", Kind::Integer, index);
        }
        if let (Some(INFINIBAND), Some((name, _))) = (link_type, function.rdma.first()) {
            let file = function.dir.partition_key(name);
            let key = file
                .map_or(Ok(None), |file| Query::LinkDependent(file).get(self.reader, card_address));
            let key = self.or_last_known(format!("pkey {}", function.id), key);
            set(&mut device, "pkey", Kind::HexId, key);
        }
        device.withheld = withheld_reason(function, card).map(str::to_owned);
        check_link(&mut device, port);
        check_iommu_group(&mut device, function);
        device
    }

    /// Returns the value of `result`, or else the last value that was stored in the notes under
    /// `key`.
    fn or_last_known(&mut self, key: String, result: QueryResult) -> QueryResult {
        let value = result.clone().ok().flatten().or_else(|| self.old_notes.get(&key).cloned());
        self.notes.extend(value.clone().map(|value| (key, value)));
        if value.is_some() { Ok(value) } else { result }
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

fn link_type(interface: &Interface) -> Option<&'static str> {
    match interface.hardware_type().ok()?? {
        ARPHRD_ETHER => Some(ETHER),
        ARPHRD_INFINIBAND => Some(INFINIBAND),
        _ => None,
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

/// Adds a finding if the link is down. A whole NIC that is administratively down is merely idle,
/// because its pod will bring it up.
fn check_link(device: &mut Device, port: &Port) {
    let Ok(Some(name)) = &port.name else { return };
    let reason = match (port.link, device.parent.is_some()) {
        (Some(Link::NoCarrier), true) => format!("its PF {name} has no carrier"),
        (Some(Link::Off), true) => format!("its PF {name} is administratively down"),
        (Some(Link::NoCarrier), false) => format!("{name} has no carrier"),
        _ => return,
    };
    device.find(LINK, Effect::Unhealthy, reason);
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
