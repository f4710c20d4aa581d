//! This crate runs a backend in a child process, so that a hang or a crash hurts only that backend.
//! Every call from the daemon to a backend, and every snapshot that comes back, passes through it.
//!
//! The daemon owns a [`Supervisor`] for each backend. The child is the daemon's own executable,
//! which calls [`serve`]. The two talk over a socket pair that is the child's standard input. Each
//! message is a big-endian `u32` length and that many bytes of the SDK's protocol.

mod heap;
mod library;
mod outage;
mod process;
mod serve;
mod supervisor;
mod trust;

pub use heap::{TRIM_AFTER, share_heaps, trim_heap};
pub use library::load;
pub use outage::Outage;
pub use serve::serve;
pub use supervisor::{Launch, Supervisor};
