//! The socket on which a daemon answers commands. It is a file, because an old pod and a new one
//! share the host's ports.
//!
//! A connection carries one line of JSON each way. The two sides may be of different releases, so
//! requests and fields may only be added.

mod client;
mod cordoning;
mod protocol;
mod server;

pub use client::{Failure, ask, readiness};
pub use protocol::{Change, MAX_REASON, Outcome, Readiness, Request, Target};
pub(crate) use server::serve;
