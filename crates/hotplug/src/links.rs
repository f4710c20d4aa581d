//! This module receives changes of links, addresses and default routes through rtnetlink, because
//! they fire no uevent.
//!
//! Most messages are about pods' veths, so only the attributes that identify an interface are read.

use std::convert::Infallible;
use std::io;

use devplug_sdk::Event;
use futures_util::FutureExt;
use netlink_packet_core::{
    Emitable, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NlasIterator,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressHeader, AddressScope};
use netlink_packet_route::link::LinkHeader;
use netlink_packet_route::route::RouteHeader;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{AsyncSocket, AsyncSocketExt, TokioSocket};
use nix::libc::{
    ENOBUFS, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_LINKINFO, RTM_DELADDR, RTM_DELLINK, RTM_DELROUTE,
    RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV4_ROUTE,
    RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV6_ROUTE, RTNLGRP_LINK,
};
use tracing::warn;

use crate::dispatcher::Dispatcher;
use crate::socket::{PAUSE_AFTER_READ, enlarge_buffer};
use crate::subscription::Notification;

pub(crate) fn listen(dispatcher: Dispatcher) -> io::Result<()> {
    let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
    socket.socket_mut().bind_auto()?;
    enlarge_buffer(socket.socket_ref())?;
    for group in [
        RTNLGRP_LINK,
        RTNLGRP_IPV4_IFADDR,
        RTNLGRP_IPV6_IFADDR,
        RTNLGRP_IPV4_ROUTE,
        RTNLGRP_IPV6_ROUTE,
    ] {
        socket.socket_ref().add_membership(group)?;
    }
    tokio::spawn(async move {
        let error = receive(&socket, &dispatcher).await;
        warn!(%error, "link changes have stopped; only the timer will notice them");
    });
    Ok(())
}

/// Runs until the socket fails.
async fn receive(socket: &TokioSocket, dispatcher: &Dispatcher) -> io::Error {
    loop {
        let mut next = Some(socket.recv_from_full().await);
        while let Some(received) = next {
            match received {
                Ok((datagram, _)) => {
                    events(&datagram)
                        .for_each(|event| dispatcher.deliver(&Notification::Event(event)));
                }
                Err(error) if error.raw_os_error() == Some(ENOBUFS) => {
                    dispatcher.deliver(&Notification::Overflow);
                }
                Err(error) => return error,
            }
            next = socket.recv_from_full().now_or_never();
        }
        tokio::time::sleep(PAUSE_AFTER_READ).await;
    }
}

/// The event that one message stands for, if any. The library's own message type parses every
/// attribute, and an attribute that it refuses would hide the change.
struct Change(Option<Event>);

impl NetlinkDeserializable for Change {
    type Error = Infallible;

    fn deserialize(header: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self(match header.message_type {
            RTM_NEWLINK | RTM_DELLINK => link_event(payload),
            RTM_NEWROUTE | RTM_DELROUTE => RouteHeader::parse(payload)
                .is_ok_and(|route| route.destination_prefix_length == 0)
                .then_some(Event::Routes),
            // An address brings routes with it. Each pod's veth gets a link-local one.
            RTM_NEWADDR | RTM_DELADDR => AddressHeader::parse(payload)
                .is_ok_and(|address| address.scope != AddressScope::Link)
                .then_some(Event::Routes),
            _ => None,
        }))
    }
}

/// Returns the events in one datagram.
pub(crate) fn events(mut rest: &[u8]) -> impl Iterator<Item = Event> {
    let payloads = std::iter::from_fn(move || {
        let (header, payload) = NetlinkMessage::<Change>::deserialize(rest).ok()?.into_parts();
        // The library parses one message, and leaves the step to the next one to its caller.
        rest = rest.get((header.length as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(payload)
    });
    payloads.filter_map(|payload| match payload {
        NetlinkPayload::InnerMessage(Change(event)) => event,
        _ => None,
    })
}

/// Returns the event for a link message. Most virtual interfaces cause none, because pods' veths
/// come and go all day.
fn link_event(link: &[u8]) -> Option<Event> {
    // A bridge reports on its ports without saying what kind they are. Each port also reports
    // itself.
    let header = LinkHeader::parse(link).ok()?;
    if header.interface_family == AddressFamily::Bridge {
        return None;
    }
    let attributes = link.get(header.buffer_len()..)?;
    let kind = find(attributes, IFLA_LINKINFO).and_then(|info| text(&info, IFLA_INFO_KIND));
    match kind.as_deref() {
        // InfiniBand is the only hardware whose interfaces have a kind.
        None | Some("ipoib") => text(attributes, IFLA_IFNAME).map(Event::Link),
        Some("bond" | "bridge" | "vlan") => Some(Event::Routes),
        Some(_) => None,
    }
}

fn find(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let mut all = NlasIterator::new(attributes).map_while(Result::ok);
    all.find(|attribute| attribute.kind() == kind).map(|found| found.value().to_vec())
}

fn text(attributes: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(&find(attributes, kind)?).trim_end_matches('\0').to_owned())
}

#[cfg(test)]
mod tests {
    use netlink_packet_route::RouteNetlinkMessage::{
        self, DelAddress, DelRoute, NewAddress, NewLink,
    };
    use netlink_packet_route::address::AddressMessage;
    use netlink_packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
    use netlink_packet_route::route::RouteMessage;

    use super::*;

    fn bytes(message: RouteNetlinkMessage) -> Vec<u8> {
        let mut message = NetlinkMessage::from(message);
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        bytes
    }

    fn link(kind: Option<InfoKind>) -> Vec<u8> {
        let mut link = LinkMessage::default();
        link.attributes.push(LinkAttribute::IfName("x0".into()));
        link.attributes
            .extend(kind.map(|kind| LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind)])));
        bytes(NewLink(link))
    }

    fn route(prefix_length: u8) -> Vec<u8> {
        let mut route = RouteMessage::default();
        route.header.destination_prefix_length = prefix_length;
        bytes(DelRoute(route))
    }

    #[test]
    fn an_address_counts_unless_it_is_link_local() {
        for (scope, count) in [(AddressScope::Universe, 2), (AddressScope::Link, 0)] {
            let mut address = AddressMessage::default();
            address.header.scope = scope;
            let datagram = [NewAddress(address.clone()), DelAddress(address)].map(bytes).concat();
            assert_eq!(Vec::from_iter(events(&datagram)), vec![Event::Routes; count]);
        }
    }

    #[test]
    fn only_hardware_what_stacks_on_it_and_default_routes_count() {
        let kinds = [None, Some(InfoKind::Veth), Some(InfoKind::Ipoib), Some(InfoKind::Vlan)];
        let datagram = [kinds.map(link).concat(), route(24), route(0), vec![0; 20]].concat();
        let x0 = Event::Link("x0".into());
        assert_eq!(
            Vec::from_iter(events(&datagram)),
            [x0.clone(), x0, Event::Routes, Event::Routes]
        );
    }
}
