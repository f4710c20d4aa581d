//! This module defines the settings that both event sockets share.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};

/// This leaves room for a few thousand events.
const RECEIVE_BUFFER: usize = 1 << 20;
/// A source sleeps this long after reading, so that a storm wakes it once for many events. A
/// subscription waits longer than this for a burst to end.
pub(crate) const PAUSE_AFTER_READ: Duration = Duration::from_millis(2);

pub(crate) fn enlarge_buffer(socket: &impl AsFd) -> nix::Result<()> {
    // Exceeding the system's limit needs CAP_NET_ADMIN.
    setsockopt(socket, sockopt::RcvBufForce, &RECEIVE_BUFFER)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &RECEIVE_BUFFER))
}
