//! Runs a backend in a child process, so that a hang or a crash hurts only that backend.
//!
//! The daemon holds a [`Supervisor`]. The child is the daemon's own executable, which calls
//! [`serve`]. They talk over a socket pair that is the child's standard input; each message is a
//! big-endian `u32` length and that many bytes of the SDK's protocol.

mod heap;
mod library;
mod process;
mod serve;
mod supervisor;
mod trust;

use std::time::Duration;

pub use heap::{TRIM_AFTER, share_heap, trim_heap};
pub use library::load;
pub use serve::serve;
pub use supervisor::{Launch, Supervisor};

/// The largest message. A snapshot of 10,000 devices takes about 4 MiB.
const MAX_FRAME: usize = 64 << 20;

/// Why a backend is not answering.
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    /// The backend itself said so.
    #[error(transparent)]
    Backend(#[from] devplug_sdk::Error),
    /// The worker could not be started.
    #[error("cannot start a worker: {0}")]
    Spawn(std::io::Error),
    /// The worker ended.
    #[error("the worker ended ({0})")]
    Ended(String),
    /// A call missed its deadline.
    #[error("the worker did not answer within {0:?}")]
    Timeout(Duration),
    /// The worker sent nonsense.
    #[error("the worker sent a bad message: {0}")]
    Protocol(String),
    /// Earlier workers survive SIGKILL, and another would only join them.
    #[error("{0} earlier workers are stuck in the kernel and cannot be killed")]
    Stuck(usize),
}

impl Outage {
    /// Whether this is a routine wait and no fault.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Backend(devplug_sdk::Error::Waiting(_)))
    }
}
