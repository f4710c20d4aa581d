//! This module exposes the parsers that the targets in `fuzz/` call.

use devplug_sdk::{ScanRequest, Snapshot};
use netlink_packet_generic::GenlMessage;
use netlink_packet_route::AddressFamily;

use crate::netlink::{address, devlink, route, socket};
use crate::recovery;

/// Reads one datagram as the reply to each of our netlink requests.
pub fn read_replies(datagram: &[u8]) {
    let _ = socket::read(datagram, &mut true, |route: route::DefaultRoute| {
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let _ = route::default_hops(&route, family);
        }
        Ok(())
    });
    let _ = socket::read(datagram, &mut true, |_: address::Entry| Ok(()));
    let _ = socket::read(datagram, &mut true, |reply: GenlMessage<devlink::Attributes>| {
        devlink::profile(&reply.payload.0);
        Ok(())
    });
}

/// Adds the faults that follow from the request's uevents, for functions that stay bound.
pub fn follow_recovery(request: &ScanRequest, snapshot: &mut Snapshot) {
    recovery::follow(request, snapshot, |_| Some(1));
}
