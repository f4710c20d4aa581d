//! Receives link changes through rtnetlink. They fire no uevent.

use std::io;

use devplug_sdk::Event;
use futures_util::StreamExt;
use rtnetlink::MulticastGroup;
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::RouteNetlinkMessage::{DelLink, NewLink};
use rtnetlink::packet_route::link::{InfoKind, LinkAttribute, LinkInfo, LinkMessage};
use tracing::warn;

use crate::{Hotplug, Notice};

pub(crate) fn listen(hotplug: Hotplug) -> io::Result<()> {
    let (connection, _, mut messages) =
        rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
    tokio::spawn(connection);
    tokio::spawn(async move {
        while let Some((message, _)) = messages.next().await {
            match message.payload {
                NetlinkPayload::InnerMessage(NewLink(link) | DelLink(link)) => {
                    if let Some(name) = hardware_name(&link) {
                        hotplug.deliver(&Notice::Event(Event::Link(name.to_owned())));
                    }
                }
                NetlinkPayload::Overrun(_) => hotplug.deliver(&Notice::Overflow),
                _ => {}
            }
        }
        warn!("link changes have stopped; only the timer will notice them");
    });
    Ok(())
}

/// The interface's name, unless it is virtual: pods' veths come and go all day.
fn hardware_name(link: &LinkMessage) -> Option<&str> {
    // A bridge reports on its ports without saying what they are. Each port reports too.
    if link.header.interface_family == AddressFamily::Bridge {
        return None;
    }
    // Of hardware, only InfiniBand has a kind.
    let is_virtual =
        |info: &LinkInfo| matches!(info, LinkInfo::Kind(kind) if *kind != InfoKind::Ipoib);
    let mut name = None;
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::LinkInfo(infos) if infos.iter().any(is_virtual) => return None,
            LinkAttribute::IfName(text) => name = Some(text.as_str()),
            _ => {}
        }
    }
    name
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
    fn only_hardware_links_count() {
        assert_eq!(hardware_name(&link(None)), Some("x0"));
        assert_eq!(hardware_name(&link(Some(InfoKind::Ipoib))), Some("x0"));
        assert_eq!(hardware_name(&link(Some(InfoKind::Veth))), None);
    }
}
