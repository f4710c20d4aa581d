//! This module starts the parts of this crate that a daemon has one of.

use std::sync::Arc;

use tokio::sync::watch;

use crate::allocations::AllocationTracker;
use crate::dir_watch::watch_sockets;
use crate::election::Election;
use crate::layout::Layout;
use crate::metrics::CallDurations;

/// The front ends and the pipelines each get a clone of this. Clones share all parts.
#[derive(Debug, Clone)]
pub struct NodeContext {
    /// The paths on the host.
    pub layout: Arc<Layout>,
    /// The election among the daemons of this instance.
    pub election: Arc<Election>,
    /// The record of what pods hold.
    pub allocations: Arc<AllocationTracker>,
    /// This counter changes when a socket may have come or gone in the plugin directory.
    pub socket_events: watch::Receiver<u64>,
    /// The times that the front ends take to answer the kubelet.
    pub call_durations: CallDurations,
}

impl NodeContext {
    /// Starts the shared parts, and returns once the kubelet has been asked what pods hold.
    pub async fn start(layout: Arc<Layout>) -> Self {
        let socket_events = watch_sockets(layout.plugin_dir.clone());
        let allocations =
            AllocationTracker::start(Arc::clone(&layout), socket_events.clone()).await;
        let (election, call_durations) = Default::default();
        Self { layout, election, allocations, socket_events, call_durations }
    }
}
