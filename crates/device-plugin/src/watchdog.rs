//! The watchdog checks that the kubelet counts the devices that it was sent.
//!
//! An open stream does not prove that. If another plugin registers the same name and then leaves,
//! the kubelet stops the resource and says nothing.

use std::sync::Arc;
use std::time::Duration;

use devplug_node::{AllocatableSnapshot, Backoff};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::endpoint::Endpoint;
use crate::metrics::DisconnectCause;
use crate::plugin::PluginState;
use crate::rivals::Rivals;

/// The kubelet has this long to take in a list.
const LIST_GRACE: Duration = Duration::from_secs(1);
const RECHECK_AFTER: Duration = Duration::from_millis(200);
/// Another plugin may keep the name for this long, and for longer each time that it takes it again.
const FIRST_RECLAIM_DELAY: Duration = Duration::from_secs(10);
const LONGEST_RECLAIM_DELAY: Duration = Duration::from_secs(300);

pub(crate) struct Watchdog {
    plugin: Arc<PluginState>,
    reclaim_backoff: Backoff,
    has_differed_before: bool,
}

/// How the kubelet's healthy devices compare with the list that it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Comparison {
    /// The kubelet did not answer, or was asked before it could know the list.
    Unknown,
    Equal,
    /// The kubelet has no healthy device under the name.
    Empty,
    /// The kubelet has devices of the list, but not those that the list has healthy.
    Different,
    /// The kubelet has devices that are not in the list, or differs for the second time.
    OtherPlugin,
}

impl Watchdog {
    pub(crate) fn new(plugin: Arc<PluginState>) -> Self {
        let reclaim_backoff = Backoff::exact(FIRST_RECLAIM_DELAY, LONGEST_RECLAIM_DELAY);
        Self { plugin, reclaim_backoff, has_differed_before: false }
    }

    /// Returns when the resource should be registered again.
    pub(crate) async fn until_mismatch(
        &mut self,
        endpoint: &Endpoint,
        rivals: &Rivals,
    ) -> DisconnectCause {
        let plugin = Arc::clone(&self.plugin);
        let pod_resources = plugin.context.node.allocations.pod_resources();
        let mut snapshots = pod_resources.allocatable();
        let mut taken_since: Option<Instant> = None;
        while snapshots.changed().await.is_ok() {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            let first = self.compare(&snapshot, endpoint);
            match (taken_since, first) {
                (_, Comparison::Unknown) | (None, Comparison::Equal) => {}
                (Some(since), Comparison::OtherPlugin) => {
                    if since.elapsed() >= self.reclaim_delay(rivals)
                        && !plugin.resource.borrow().retired
                    {
                        self.reclaim_backoff.next_delay();
                        return DisconnectCause::OtherPlugin;
                    }
                }
                // Even if our list is back in force, the kubelet's calls do not come here.
                (Some(_), _) => return DisconnectCause::OtherPlugin,
                (None, _) => {
                    sleep(RECHECK_AFTER).await;
                    // A list sent during the wait makes the second check inconclusive, so the
                    // mismatch is ignored only if PodResources confirms our list.
                    match (first, self.compare(&*pod_resources.fresh_allocatable().await, endpoint))
                    {
                        (_, Comparison::Equal) => {}
                        (Comparison::OtherPlugin, _) | (_, Comparison::OtherPlugin) => {
                            let retry_in = self.reclaim_delay(rivals);
                            warn!(resource = %plugin.name, ?retry_in, "another plugin claims this name");
                            plugin.set_obstacle("another plugin claims this name");
                            endpoint.activity.is_contested.send_replace(true);
                            taken_since = Some(Instant::now());
                        }
                        _ => {
                            self.has_differed_before |= first == Comparison::Different;
                            return DisconnectCause::ListMismatch;
                        }
                    }
                }
            }
        }
        std::future::pending().await
    }

    /// A plugin that devplugd replaces is most likely being swapped back in, which takes a while.
    fn reclaim_delay(&self, rivals: &Rivals) -> Duration {
        if rivals.has_later() { LONGEST_RECLAIM_DELAY } else { self.reclaim_backoff.current() }
    }

    /// Compares the kubelet's devices with the list that was sent, which may be a moment behind the
    /// resource.
    fn compare(&self, snapshot: &AllocatableSnapshot, endpoint: &Endpoint) -> Comparison {
        let sent = endpoint.activity.last_sent.borrow().clone();
        let sent = sent.filter(|(_, at)| snapshot.asked >= *at + LIST_GRACE);
        let (Some((sent, _)), Some(healthy)) = (sent, snapshot.of(&self.plugin.name)) else {
            return Comparison::Unknown;
        };
        if sent.healthy() == *healthy {
            Comparison::Equal
        } else if healthy.is_empty() {
            Comparison::Empty
        } else if self.has_differed_before || !sent.slots.covers(healthy) {
            Comparison::OtherPlugin
        } else {
            Comparison::Different
        }
    }
}
