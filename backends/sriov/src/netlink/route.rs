//! This module reads the default routes of every routing table.

use std::collections::BTreeSet;
use std::{fmt, io};

use netlink_packet_core::{DecodeError, NetlinkDeserializable, NetlinkHeader, Parseable};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::net::if_::if_indextoname;

use super::socket::dump;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Family {
    Ipv4,
    Ipv6,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Ipv4 { "IPv4" } else { "IPv6" })
    }
}

/// One route of a dump, which is `None` unless it is a default route of IPv4 or IPv6. The library's
/// own reply type parses the attributes of every route, and one that it refuses fails the dump.
pub(crate) struct DefaultRoute(Option<RouteMessage>);

impl NetlinkDeserializable for DefaultRoute {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let header = RouteHeader::parse(payload)?;
        let is_default =
            matches!(header.address_family, AddressFamily::Inet | AddressFamily::Inet6)
                && (header.destination_prefix_length, header.kind) == (0, RouteType::Unicast);
        is_default.then(|| RouteMessage::parse(payload)).transpose().map(Self)
    }
}

/// Returns the names of the interfaces that default routes leave through.
pub(crate) fn default_route_interfaces(family: Family) -> io::Result<Vec<String>> {
    // An interface may have been removed since the dump.
    Ok(default_route_indexes(family)?.into_iter().filter_map(interface_name).collect())
}

/// Returns the name of an interface in this process's namespace. This does not block.
pub(crate) fn interface_name(index: u32) -> Option<String> {
    Some(if_indextoname(index).ok()?.to_string_lossy().into_owned())
}

fn default_route_indexes(family: Family) -> io::Result<BTreeSet<u32>> {
    let family = if family == Family::Ipv4 { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let mut request = RouteMessage::default();
    request.header.address_family = family;

    let mut indexes = BTreeSet::new();
    dump(&RouteNetlinkMessage::GetRoute(request), |route: DefaultRoute| {
        indexes.extend(default_hops(&route, family)?);
        Ok(())
    })?;
    Ok(indexes)
}

/// Returns the indexes of the interfaces that a route leaves through, if it is a default route of
/// `family`.
pub(crate) fn default_hops(route: &DefaultRoute, family: AddressFamily) -> io::Result<Vec<u32>> {
    // A kernel without the family answers for all the others.
    let Some(route) = route.0.as_ref().filter(|route| route.header.address_family == family) else {
        return Ok(Vec::new());
    };
    let mut hops = Vec::new();
    for attribute in &route.attributes {
        match attribute {
            RouteAttribute::Oif(index) => hops.push(*index),
            RouteAttribute::MultiPath(all) => {
                hops.extend(all.iter().map(|hop| hop.interface_index))
            }
            _ => {}
        }
    }
    if hops.is_empty() {
        return Err(io::Error::other(
            "a default route names no interface: set net.ipv4.nexthop_compat_mode=1",
        ));
    }
    Ok(hops)
}

#[cfg(test)]
mod tests {
    use netlink_packet_core::Emitable;

    use super::*;

    #[test]
    fn only_a_default_route_has_its_attributes_parsed() {
        let hops = |prefix_length: u8, extra: &[u8], family: AddressFamily| {
            let mut route = RouteMessage::default();
            route.header.address_family = AddressFamily::Inet;
            route.header.kind = RouteType::Unicast;
            route.header.destination_prefix_length = prefix_length;
            route.attributes.push(RouteAttribute::Oif(7));
            let mut bytes = vec![0; route.buffer_len()];
            route.emit(&mut bytes);
            let route = DefaultRoute::deserialize(&Default::default(), &[&bytes, extra].concat());
            default_hops(&route.ok()?, family).ok()
        };
        assert_eq!(hops(0, &[], AddressFamily::Inet), Some(vec![7]));
        assert_eq!(hops(0, &[], AddressFamily::Inet6), Some(vec![]));
        assert_eq!(hops(24, &[0xff; 4], AddressFamily::Inet), Some(vec![]));
        assert_eq!(hops(0, &[0xff; 4], AddressFamily::Inet), None);
    }
}
