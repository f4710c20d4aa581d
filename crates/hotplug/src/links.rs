//! Receives changes of links and default routes through rtnetlink. They fire no uevent.

use std::io;

use devplug_sdk::Event;
use futures_util::StreamExt;
use rtnetlink::MulticastGroup;
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::RouteNetlinkMessage::{DelLink, DelRoute, NewLink, NewRoute};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use tracing::warn;

use crate::{Hotplug, Notice};

pub(crate) fn listen(hotplug: Hotplug) -> io::Result<()> {
    let groups = [MulticastGroup::Link, MulticastGroup::Ipv4Route, MulticastGroup::Ipv6Route];
    let (connection, _, mut messages) = rtnetlink::new_multicast_connection(&groups)?;
    tokio::spawn(connection);
    tokio::spawn(async move {
        while let Some((message, _)) = messages.next().await {
            match message.payload {
                NetlinkPayload::InnerMessage(NewLink(link) | DelLink(link)) => {
                    if let Some(event) = event_of(&link) {
                        hotplug.deliver(&Notice::Event(event));
                    }
                }
                NetlinkPayload::InnerMessage(NewRoute(route) | DelRoute(route))
                    if route.header.destination_prefix_length == 0 =>
                {
                    hotplug.deliver(&Notice::Event(Event::Routes));
                }
                NetlinkPayload::Overrun(_) => hotplug.deliver(&Notice::Overflow),
                _ => {}
            }
        }
        warn!("link changes have stopped; only the timer will notice them");
    });
    Ok(())
}

/// Most virtual interfaces make none: pods' veths come and go all day.
fn event_of(link: &LinkMessage) -> Option<Event> {
    // A bridge reports on its ports without saying what they are. Each port reports too.
    if link.header.interface_family == AddressFamily::Bridge {
        return None;
    }
    let kind = link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::LinkInfo(infos) => infos.iter().find_map(|info| match info {
            LinkInfo::Kind(kind) => Some(kind),
            _ => None,
        }),
        _ => None,
    });
    match kind {
        // Of hardware, only InfiniBand has a kind.
        None | Some(InfoKind::Ipoib) => {
            link.attributes.iter().find_map(|attribute| match attribute {
                LinkAttribute::IfName(name) => Some(Event::Link(name.clone())),
                _ => None,
            })
        }
        Some(InfoKind::Bond | InfoKind::Bridge | InfoKind::Vlan) => Some(Event::Routes),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(kind: Option<InfoKind>) -> LinkMessage {
        let mut link = LinkMessage::default();
        link.attributes.push(LinkAttribute::IfName("x0".into()));
        link.attributes
            .extend(kind.map(|kind| LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind)])));
        link
    }

    #[test]
    fn only_hardware_and_what_stacks_on_it_count() {
        assert_eq!(event_of(&link(None)), Some(Event::Link("x0".into())));
        assert_eq!(event_of(&link(Some(InfoKind::Ipoib))), Some(Event::Link("x0".into())));
        assert_eq!(event_of(&link(Some(InfoKind::Vlan))), Some(Event::Routes));
        assert_eq!(event_of(&link(Some(InfoKind::Veth))), None);
    }
}
