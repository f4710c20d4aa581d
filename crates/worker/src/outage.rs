//! This module defines the reasons why a backend gives no answer.

use std::time::Duration;

/// The reason why a backend is not answering.
#[derive(Debug, thiserror::Error)]
pub enum Outage {
    /// The backend itself returned an error.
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
    /// The worker sent an invalid or unexpected message.
    #[error("the worker sent a bad message: {0}")]
    Protocol(String),
    /// Earlier workers have survived SIGKILL, and a new one would only get stuck as well.
    #[error("{0} earlier workers are stuck in the kernel and cannot be killed")]
    Stuck(usize),
}

impl Outage {
    /// Returns whether the backend is merely waiting, which is routine and no fault.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Backend(devplug_sdk::Error::Waiting(_)))
    }
}
