//! This module finds the physical ports of a card. Most PCI functions have one, and a ConnectX-3
//! has two. A port shows as an interface, as a port of an RDMA device, or as both.

use devplug_sdk::PciAddress;
use devplug_sysfs::{Interface, RdmaPort, Sysfs};
use nix::libc::{ARPHRD_ETHER, ARPHRD_INFINIBAND};

use crate::hardware::Function;
use crate::link::{self, Outage};
use crate::notes::ScanNotes;
use crate::queries::{Query, QueryReader, QueryResult};

pub(crate) const ETHER: &str = "ether";
pub(crate) const INFINIBAND: &str = "infiniband";

/// The facts about a card's ports, which its VFs and auxiliary devices inherit.
pub(crate) struct Ports<'a> {
    /// The ports that show, in the order of their interfaces' names. An IPoIB child interface
    /// repeats its parent's port.
    pub(crate) all: Vec<Port<'a>>,
    /// The name that stands for the whole card. The SR-IOV network device plugin picks the same.
    pub(crate) name: QueryResult,
    /// The type of the card's first interface, for a device whose port does not show.
    pub(crate) link_type: Option<&'static str>,
    /// The last known speed of the first port, even if that does not show.
    first_speed: QueryResult,
}

pub(crate) struct Port<'a> {
    /// The port's number on its PCI function, from 1.
    pub(crate) number: u32,
    pub(crate) interface: Option<&'a Interface>,
    /// The reason why the port carries no traffic, if that is known.
    pub(crate) outage: Option<Outage>,
    pub(crate) link_type: Option<&'static str>,
    speed: QueryResult,
}

impl<'a> Ports<'a> {
    pub(crate) fn read(
        sysfs: &Sysfs,
        card: &'a Function,
        reader: &mut QueryReader,
        notes: &mut ScanNotes,
    ) -> Self {
        let (address, interfaces) =
            (card.pci.address, card.interfaces.as_deref().unwrap_or_default());
        let found = uplinks(interfaces, reader, address);
        let uplinks = found.as_deref().unwrap_or_default();
        let bond = shared_bond(sysfs, uplinks, uplinks.len() < interfaces.len());
        // An Ethernet port of an RDMA device only mirrors an interface, which may be a representor.
        let mut infiniband = card.rdma_ports();
        infiniband.retain(|port| port.is_infiniband().unwrap_or(false));

        let mut numbered = Vec::from_iter(
            uplinks.iter().map(|uplink| (uplink.port_number().unwrap_or(1), Some(*uplink))),
        );
        for RdmaPort { number, .. } in &infiniband {
            if numbered.iter().all(|(other, _)| other != number) {
                numbered.push((*number, None));
            }
        }
        let first_key = format!("link_speed {address}");
        let mut all = Vec::new();
        for (number, interface) in numbered {
            let rdma = infiniband.iter().find(|port| port.number == number);
            let link_type = rdma.map(|_| INFINIBAND).or_else(|| link_type(interface?));
            let state = rdma.and_then(|port| {
                let state = Query::LinkDependent(port.state()?).get(reader, Some(address));
                Some((port, state.ok()??))
            });
            let outage = match (state, interface) {
                (Some((port, state)), _) => link::infiniband_outage(port, &state),
                (None, Some(interface)) => link::interface_outage(interface, bond.as_ref()),
                (None, None) => None,
            };
            let key = match interface.filter(|_| !all.is_empty()) {
                Some(interface) => format!("{first_key} {}", interface.name()),
                None => first_key.clone(),
            };
            let speed = interface
                .map_or(Ok(None), |own| notes.or_last_known(key, speed(own, reader, address)));
            all.push(Port { number, interface, outage, link_type, speed });
        }
        Self {
            first_speed: match all.first().filter(|port| port.interface.is_some()) {
                Some(port) => port.speed.clone(),
                None => notes.or_last_known(first_key, Ok(None)),
            },
            link_type: interfaces.first().and_then(link_type),
            name: found.map(|uplinks| {
                Some(uplinks.first().copied().or(interfaces.first())?.name().to_owned())
            }),
            all,
        }
    }

    /// Returns the speed of the first of `usable` that has ever had one.
    pub(crate) fn speed(&self, usable: &[&Port]) -> QueryResult {
        let known = usable.iter().map(|port| &port.speed).find(|speed| **speed != Ok(None));
        let unknown = if usable.len() == self.all.len() { &self.first_speed } else { &Ok(None) };
        known.unwrap_or(unknown).clone()
    }
}

impl Port<'_> {
    pub(crate) fn name(&self) -> Option<&str> {
        self.interface.map(Interface::name)
    }
}

pub(crate) fn link_type(interface: &Interface) -> Option<&'static str> {
    match interface.hardware_type().ok()?? {
        ARPHRD_ETHER => Some(ETHER),
        ARPHRD_INFINIBAND => Some(INFINIBAND),
        _ => None,
    }
}

fn speed(interface: &Interface, reader: &mut QueryReader, card: PciAddress) -> QueryResult {
    let Some(file) = interface.speed() else { return Ok(None) };
    let text = Query::LinkDependent(file).get(reader, Some(card))?;
    Ok(text.filter(|text| text.parse::<i32>().is_ok_and(|speed| speed > 0)))
}

/// Returns the interfaces of the physical ports. In switchdev mode a PF also has a representor for
/// each VF and subfunction. An uplink's port is named like `p0`, or like `p0s1` if it is split, or
/// has no name under old drivers.
fn uplinks<'a>(
    all: &'a [Interface],
    reader: &mut QueryReader,
    card: PciAddress,
) -> Result<Vec<&'a Interface>, String> {
    if all.len() < 2 {
        return Ok(all.iter().collect());
    }
    let ask = |interface: &Interface| {
        interface.port_name().map_or(Ok(None), |file| Query::Constant(file).get(reader, Some(card)))
    };
    let names: Vec<QueryResult> = all.iter().map(ask).collect();
    let having = |is_wanted: fn(Option<&str>) -> bool| {
        let is_wanted = |name: &QueryResult| name.as_ref().is_ok_and(|n| is_wanted(n.as_deref()));
        Vec::from_iter(all.iter().zip(&names).filter(|(_, name)| is_wanted(name)).map(|(i, _)| i))
    };
    let named = having(|name| {
        let numbers = name.and_then(|name| name.strip_prefix('p'));
        numbers.is_some_and(|numbers| numbers.split('s').all(|n| n.parse::<u32>().is_ok()))
    });
    match names.iter().find_map(|name| name.as_ref().err()) {
        _ if !named.is_empty() => Ok(named),
        Some(reason) => Err(reason.clone()),
        None => Ok(having(|name| name.is_none())),
    }
}

/// Returns the bond over which the card itself sends its VFs' traffic. A card does that in
/// switchdev mode, or if the bond joins its own ports. Any other bond serves only the node.
fn shared_bond(sysfs: &Sysfs, uplinks: &[&Interface], is_switchdev: bool) -> Option<Interface> {
    if !is_switchdev && uplinks.len() < 2 {
        return None;
    }
    let mut masters = uplinks.iter().map(|uplink| uplink.master().ok().flatten());
    let name = masters.next()??;
    let is_shared = masters.all(|other| other.as_ref() == Some(&name));
    Some(sysfs.interface(&name)).filter(|master| is_shared && master.is_bond())
}
