//! This module reads the addresses of the node's interfaces.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NetlinkDeserializable, NetlinkHeader, Parseable};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};

use super::route::interface_name;
use super::socket::dump;

/// The way in which an interface got an address. Link-local addresses and those from router
/// advertisements have no origin here, because an interface gets them by being switched on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// The address never expires.
    Static,
    /// The address expires, as one from DHCP does.
    Lease,
}

/// One entry of a dump, with its interface's index. It is `None` for an address without an origin,
/// and for one that the library refuses, which must not hide the others.
pub(crate) struct Entry(Option<(u32, Origin, IpAddr)>);

impl NetlinkDeserializable for Entry {
    type Error = Infallible;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self(AddressMessage::parse(payload).ok().and_then(|message| classify(&message))))
    }
}

fn classify(
    AddressMessage { header, attributes, .. }: &AddressMessage,
) -> Option<(u32, Origin, IpAddr)> {
    // If both attributes are there, `Address` may be that of a peer.
    let addresses = attributes.iter().filter_map(|attribute| match attribute {
        AddressAttribute::Local(address) => Some((0, *address)),
        AddressAttribute::Address(address) => Some((1, *address)),
        _ => None,
    });
    let (_, address) = addresses.min()?;
    let origin = match address {
        _ if header.scope == AddressScope::Link => return None,
        IpAddr::V4(address) if address.is_link_local() => return None,
        _ if header.flags.contains(AddressHeaderFlags::Permanent) => Origin::Static,
        // DHCPv6 leases single addresses, while a router advertises a prefix.
        IpAddr::V6(_) if header.prefix_len < 128 => return None,
        _ => Origin::Lease,
    };
    Some((header.index, origin, address))
}

/// Returns the first address of this origin on each interface, with the interface's name.
pub(crate) fn addresses(wanted: Origin) -> io::Result<Vec<(String, IpAddr)>> {
    let mut first = BTreeMap::new();
    dump(&RouteNetlinkMessage::GetAddress(AddressMessage::default()), |Entry(entry)| {
        if let Some((index, _, address)) = entry.filter(|(_, origin, _)| *origin == wanted) {
            first.entry(index).or_insert(address);
        }
        Ok(())
    })?;
    // An interface may have been removed since the dump.
    Ok(first.into_iter().filter_map(|(index, ip)| Some((interface_name(index)?, ip))).collect())
}
