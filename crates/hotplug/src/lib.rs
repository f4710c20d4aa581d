//! This crate receives the kernel's uevents and rtnetlink messages, and tells the daemon when to
//! scan. It is the start of the flow: each backend's scanner waits on a [`Subscription`], and
//! passes the events on with its next scan.
//!
//! An event only triggers a scan, so losing or repeating one is harmless. No udevd is needed.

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

/// Passes the kernel's events to the subscriptions that want them.
#[derive(Debug, Clone, Default)]
pub struct Hotplug {
    dispatcher: Dispatcher,
}

impl Hotplug {
    /// Starts listening before it returns. A source that cannot be opened is logged and left out.
    pub async fn start() -> Self {
        let dispatcher = Dispatcher::default();
        if let Err(error) = uevents::listen(dispatcher.clone()).await {
            warn!(%error, "cannot receive uevents; only the timer will notice hotplug");
        }
        if let Err(error) = links::listen(dispatcher.clone()) {
            warn!(%error, "cannot receive link changes; only the timer will notice them");
        }
        Self { dispatcher }
    }

    /// Returns whether uevents, and link changes, can be received.
    pub async fn try_sources() -> [std::io::Result<()>; 2] {
        [uevents::listen(Dispatcher::default()).await, links::listen(Dispatcher::default())]
    }

    /// Returns a new subscription, which has no triggers yet.
    pub fn subscribe(&self) -> Arc<Subscription> {
        self.dispatcher.subscribe()
    }
}
