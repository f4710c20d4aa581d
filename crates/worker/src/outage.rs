//! Defines the reasons why a backend gives no answer.

use std::time::Duration;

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
