//! This module exposes the parser that the targets in `fuzz/` call.

use devplug_sdk::Event;

/// Returns the events in one datagram of rtnetlink.
pub fn link_events(datagram: &[u8]) -> Vec<Event> {
    crate::links::events(datagram).collect()
}
