//! The daemon answers commands on its control socket. This is a Unix socket, because an old pod and
//! a new one share the host's TCP ports.
//!
//! A connection carries one line of JSON each way. The two sides may be of different releases, so
//! requests and fields may only be added.

mod client;
mod cordoning;
mod protocol;
mod server;

pub use client::{RequestError, ask, cleaner_sockets, daemon_sockets, readiness};
pub use protocol::{
    CordonChange, DeviceState, MAX_REASON, Readiness, Request, Target, answer_probe,
    new_cleaner_socket,
};
pub(crate) use server::serve;
