//! A rival is another plugin that has registered the same resource name, as during a swap.
//!
//! Up to 1.36, the end of either plugin's stream makes the kubelet drop the newer registration.
//! After 1.36, the list of a plugin that has left stays in force. So whichever of the two leaves
//! must not take the other with it, and the one that stays must register anew.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devplug_node::socket::is_listening;
use tokio::time::sleep;
use tracing::info;

use crate::bridge;
use crate::endpoint::Endpoint;
use crate::other_sockets::{OtherSocket, created};
use crate::plugin::PluginState;

/// A rival that is killed leaves its socket, so the socket is tried this often.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Within this time after a plugin's exit, the kubelet drops whichever registration has its name. It
/// does so when it sees the stream end, and once more if its plugin watcher had found the socket.
const KUBELET_LAG: Duration = Duration::from_secs(2);

/// The rivals of one registration.
pub(crate) struct Rivals {
    plugin: Arc<PluginState>,
    /// The time at which this daemon's socket was bound.
    since: SystemTime,
    /// The rivals that this daemon has registered over, and whose exit the kubelet will ignore.
    earlier: Vec<OtherSocket>,
}

/// A rival has left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    /// The kubelet has been calling this daemon, and still does.
    OfEarlier,
    /// The kubelet has been calling the rival.
    OfLater,
}

impl Rivals {
    /// Looks for rivals that were there before `endpoint`, and keeps their exit from ending its
    /// registration.
    pub(crate) async fn new(plugin: &Arc<PluginState>, endpoint: &Endpoint) -> Self {
        let since = created(endpoint.path()).unwrap_or_else(SystemTime::now);
        let mut rivals = Self { plugin: Arc::clone(plugin), since, earlier: Vec::new() };
        let sockets = plugin.context.other_sockets.borrow().clone();
        for socket in sockets.into_iter().filter(|_| plugin.context.options.has_bridge) {
            let is_earlier = socket.created <= since && rivals.has_our_name(&socket);
            if is_earlier && socket.removed.is_none() && is_listening(&socket.path).await {
                info!(resource = %plugin.name, socket = socket.path.to_str(), "took over from another plugin, which can be stopped now");
                rivals.earlier.push(socket);
            }
        }
        if !rivals.earlier.is_empty() {
            bridge::erase_record(&plugin.context, &plugin.name).await;
        }
        rivals
    }

    /// Returns whether a socket that came after this daemon's is named for the resource.
    pub(crate) fn has_later(&self) -> bool {
        let is_later = |one: &OtherSocket| one.created > self.since && self.has_our_name(one);
        let sockets = self.plugin.context.other_sockets.borrow();
        sockets.iter().any(|one| one.removed.is_none() && is_later(one))
    }

    /// Returns when a rival has left. While the name is contested, that may be any plugin which came
    /// after this daemon.
    pub(crate) async fn until_departure(&self, endpoint: &Endpoint) -> Departure {
        let (mut sockets, mut is_contested) =
            (self.plugin.context.other_sockets.clone(), endpoint.activity.is_contested.subscribe());
        let (mut allocations, mut is_poll_due) =
            (endpoint.activity.has_allocated.subscribe(), false);
        loop {
            let is_any_suspect = *is_contested.borrow_and_update();
            let is_rival = |one: &&OtherSocket| {
                self.earlier.iter().any(|earlier| earlier.is_same(one))
                    || (one.created > self.since && (is_any_suspect || self.has_our_name(one)))
            };
            let rivals =
                Vec::from_iter(sockets.borrow_and_update().iter().filter(is_rival).cloned());
            for rival in &rivals {
                if rival.removed.is_some() || (is_poll_due && !is_listening(&rival.path).await) {
                    return self.departure(rival).await;
                }
            }
            allocations.mark_unchanged();
            is_poll_due = tokio::select! {
                Ok(()) = sockets.changed() => false,
                Ok(()) = is_contested.changed() => false,
                // A rival whose socket cannot be seen has left if the kubelet calls here again.
                Ok(()) = allocations.changed(), if is_any_suspect => return Departure::OfLater,
                () = sleep(POLL_INTERVAL), if !rivals.is_empty() => true,
            };
        }
    }

    /// Closes `endpoint` for good. A later rival stays registered, and otherwise the kubelet stops
    /// the resource.
    pub(crate) fn leave(self, endpoint: Endpoint) {
        let has_later = self.has_later() || *endpoint.activity.is_contested.borrow();
        if !has_later && self.earlier.is_empty() {
            return;
        }
        let tasks = self.plugin.context.tasks.clone();
        tasks.spawn(async move {
            let PluginState { context, name, .. } = &*self.plugin;
            match has_later {
                true => bridge::erase_record(context, name).await,
                false => bridge::withdraw(context, name).await,
            }
            drop(endpoint);
        });
    }

    async fn departure(&self, rival: &OtherSocket) -> Departure {
        if rival.created > self.since {
            return Departure::OfLater;
        }
        sleep(KUBELET_LAG).await;
        Departure::OfEarlier
    }

    fn has_our_name(&self, socket: &OtherSocket) -> bool {
        socket.resource.as_ref() == Some(&self.plugin.name)
    }
}
