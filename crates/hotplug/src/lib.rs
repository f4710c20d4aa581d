//! Kernel uevents and rtnetlink, reduced to "look again".
//!
//! An event only prompts a scan, so losing or repeating one is harmless. It needs no udevd.

mod dispatcher;
#[cfg(fuzzing)]
pub mod fuzzing;
mod links;
mod socket;
mod subscription;
mod uevents;

use std::sync::Arc;

use tracing::warn;

use dispatcher::Dispatcher;
pub use subscription::{Batch, Subscription};

/// Hands the kernel's events to the mailboxes that want them.
#[derive(Debug, Clone, Default)]
pub struct Hotplug {
    dispatcher: Dispatcher,
}

impl Hotplug {
    /// Listens from the moment it returns. A source that cannot be opened is logged and left out.
    /// Must be called within a tokio runtime.
    pub fn start() -> Self {
        let dispatcher = Dispatcher::default();
        if let Err(error) = uevents::listen(dispatcher.clone()) {
            warn!(%error, "cannot receive uevents; only the timer will notice hotplug");
        }
        if let Err(error) = links::listen(dispatcher.clone()) {
            warn!(%error, "cannot receive link changes; only the timer will notice them");
        }
        Self { dispatcher }
    }

    /// Whether uevents, and link changes, could be received. Must be called within a tokio runtime.
    pub fn try_sources() -> [std::io::Result<()>; 2] {
        [uevents::listen(Dispatcher::default()), links::listen(Dispatcher::default())]
    }

    /// A mailbox, with no triggers yet.
    pub fn subscribe(&self) -> Arc<Subscription> {
        self.dispatcher.subscribe()
    }
}
