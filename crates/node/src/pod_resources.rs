//! This is the client of the kubelet's PodResources API.
//!
//! All clients on a node share 100 requests a second, with a burst of 10. So this one takes less
//! than half of that, and lets its callers share an answer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use devplug_inventory::{HeldSlot, SlotId, SlotRange, SlotSet};
use devplug_sdk::ResourceName;
use devplug_sysfs::FileId;
use leaky_bucket::RateLimiter;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};
use tonic::transport::Channel;

use crate::checkpoint::held_slots;
use crate::proto::pod_resources::pod_resources_lister_client::PodResourcesListerClient;
use crate::proto::pod_resources::{
    AllocatableResourcesRequest, ContainerDevices, ContainerResources, ListPodResourcesRequest,
};
use crate::socket::dial;

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 64 << 20;
const REQUEST_INTERVAL: Duration = Duration::from_millis(25);
const BURST: usize = 5;
/// An answer is recent for a little longer than the time between two polls.
const RECENT: Duration = Duration::from_secs(3);

type Client = PodResourcesListerClient<Channel>;
/// A client is kept with the identity of the socket that it dialled.
type Connection = Option<(Option<FileId>, Client)>;
type HealthySlots = BTreeMap<ResourceName, SlotSet>;

/// The containers that hold devices. The kubelet does not report init containers.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Holders {
    /// The holders of each slot that the kubelet granted.
    pub slots: BTreeMap<HeldSlot, Vec<Arc<ContainerRef>>>,
    /// The holders of each claim, by the claim's namespace and name.
    pub claims: BTreeMap<(String, String), Vec<Arc<ContainerRef>>>,
    /// The namespace and name of every pod, whether or not it holds anything.
    pub(crate) pods: BTreeSet<(String, String)>,
}

/// A reference to a container. This type is JSON output, so fields may only be added.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContainerRef {
    /// The namespace of the pod.
    pub namespace: String,
    /// The name of the pod.
    pub pod: String,
    /// The name of the container.
    pub container: String,
}

/// One answer to GetAllocatableResources: the devices that the kubelet counts as healthy.
#[derive(Debug)]
pub struct AllocatableSnapshot {
    /// The time at which the request was sent.
    pub asked: Instant,
    /// The healthy slots of each resource, or `None` if the kubelet did not answer.
    healthy: Option<HealthySlots>,
    /// The resources that had healthy devices in this answer or a recent one, and when they last
    /// did.
    recent: BTreeMap<ResourceName, Instant>,
}

impl AllocatableSnapshot {
    /// Returns the healthy slots of `resource`, or `None` if the kubelet did not answer.
    pub fn of(&self, resource: &ResourceName) -> Option<&SlotSet> {
        static NONE: LazyLock<SlotSet> = LazyLock::new(SlotSet::new);
        Some(self.healthy.as_ref()?.get(resource).unwrap_or(&NONE))
    }

    /// Returns whether `resource` had healthy devices in this answer or a recent one.
    pub fn was_recently_allocatable(&self, resource: &ResourceName) -> bool {
        self.recent.contains_key(resource)
    }
}

/// This client calls PodResources, and keeps the latest answers.
#[derive(Debug)]
pub struct PodResourcesClient {
    socket: PathBuf,
    allocatable: watch::Sender<Arc<AllocatableSnapshot>>,
    holders: watch::Sender<Arc<Holders>>,
    connection: Mutex<Connection>,
    rate_limit: RateLimiter,
    /// A call fails if it takes longer than this.
    pub timeout: Duration,
}

impl PodResourcesClient {
    /// Creates a client, which connects at its first call.
    pub fn new(socket: PathBuf) -> Self {
        let unknown =
            AllocatableSnapshot { asked: Instant::now(), healthy: None, recent: BTreeMap::new() };
        Self {
            socket,
            allocatable: watch::Sender::new(unknown.into()),
            holders: watch::Sender::default(),
            connection: Mutex::default(),
            rate_limit: RateLimiter::builder()
                .initial(BURST)
                .max(BURST)
                .interval(REQUEST_INTERVAL)
                .build(),
            timeout: CALL_TIMEOUT,
        }
    }

    /// Returns the containers that held each slot and claim at the last poll.
    pub fn holders(&self) -> Arc<Holders> {
        Arc::clone(&self.holders.borrow())
    }

    /// Subscribes to the holders, which change only at a poll.
    pub fn watch_holders(&self) -> watch::Receiver<Arc<Holders>> {
        self.holders.subscribe()
    }

    /// Subscribes to the latest answer to GetAllocatableResources, whoever asked for it.
    pub fn allocatable(&self) -> watch::Receiver<Arc<AllocatableSnapshot>> {
        self.allocatable.subscribe()
    }

    /// Returns the answer to a GetAllocatableResources that was sent after this call began.
    pub async fn fresh_allocatable(&self) -> Arc<AllocatableSnapshot> {
        let start = Instant::now();
        let mut connection = self.connection.lock().await;
        if self.allocatable.borrow().asked <= start {
            self.rate_limit.acquire_one().await;
            // This lets callers that woke together all use the one answer.
            tokio::task::yield_now().await;
            let asked = Instant::now();
            let healthy = self.get_allocatable(&mut connection).await.ok();
            let mut recent = self.allocatable.borrow().recent.clone();
            recent.retain(|_, last| asked < *last + RECENT);
            recent
                .extend(healthy.iter().flat_map(BTreeMap::keys).map(|name| (name.clone(), asked)));
            self.allocatable.send_replace(Arc::new(AllocatableSnapshot { asked, healthy, recent }));
        }
        Arc::clone(&self.allocatable.borrow())
    }

    /// Returns the slots that running pods hold.
    pub async fn list(&self) -> Result<BTreeSet<HeldSlot>, String> {
        let mut connection = self.connection.lock().await;
        self.rate_limit.acquire_one().await;
        let ask = |mut client: Client| async move { client.list(ListPodResourcesRequest {}).await };
        let mut holders = Holders::default();
        for pod in &self.call(&mut connection, ask).await?.pods {
            holders.pods.insert((pod.namespace.clone(), pod.name.clone()));
            let has_any =
                |one: &&ContainerResources| !(one.devices.is_empty() && one.claims.is_empty());
            for container in pod.containers.iter().filter(has_any) {
                let holder = Arc::new(ContainerRef {
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    container: container.name.clone(),
                });
                for slot in
                    container.devices.iter().flat_map(|one| held_slots(&one.resource, &one.ids))
                {
                    holders.slots.entry(slot).or_default().push(Arc::clone(&holder));
                }
                for claim in &container.claims {
                    let name = (claim.namespace.clone(), claim.name.clone());
                    holders.claims.entry(name).or_default().push(Arc::clone(&holder));
                }
            }
        }
        let slots = holders.slots.keys().cloned().collect();
        if **self.holders.borrow() != holders {
            self.holders.send_replace(holders.into());
        }
        Ok(slots)
    }

    /// Calls GetAllocatableResources, and keeps no record of the answer.
    pub async fn get_allocatable(
        &self,
        connection: &mut Connection,
    ) -> Result<HealthySlots, String> {
        let ask = |mut client: Client| async move {
            client.get_allocatable_resources(AllocatableResourcesRequest {}).await
        };
        let mut by_name: BTreeMap<String, Vec<SlotRange>> = BTreeMap::new();
        for ContainerDevices { resource, ids } in self.call(connection, ask).await?.devices {
            let slots = ids.into_iter().map(|id| SlotRange::from(SlotId::from(id.as_str())));
            by_name.entry(resource).or_default().extend(slots);
        }
        let listed = by_name.into_iter().filter(|(_, slots)| !slots.is_empty());
        Ok(listed
            .filter_map(|(name, slots)| Some((name.parse().ok()?, slots.into_iter().collect())))
            .collect())
    }

    async fn call<T, F>(
        &self,
        connection: &mut Connection,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, String>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let socket_id = FileId::of(&self.socket);
        let exchange = async {
            let client = match connection.take().filter(|(dialled, _)| *dialled == socket_id) {
                Some((_, client)) => client,
                None => Client::new(dial(&self.socket).await?)
                    .max_decoding_message_size(MAX_REPLY_BYTES),
            };
            let reply = call(client.clone()).await.map_err(|status| status.message().to_owned())?;
            *connection = Some((socket_id, client));
            Ok(reply.into_inner())
        };
        timeout(self.timeout, exchange).await.unwrap_or_else(|_| Err("no answer".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_come_in_a_small_burst_and_then_at_forty_a_second() {
        let client = PodResourcesClient::new(PathBuf::new());
        let start = Instant::now();
        for _ in 0..BURST {
            client.rate_limit.acquire_one().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..40 {
            client.rate_limit.acquire_one().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(1));
    }
}
