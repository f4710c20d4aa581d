//! All drivers share what is in this module.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use devplug_k8s::ApiClient;
use devplug_k8s::resource_slices::ResourceSliceWrites;
use devplug_node::{KubeletPods, NodeContext};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use crate::devices::Backends;
use crate::limitations::Observed;
use crate::refusals::Refusals;
use crate::store::ClaimStore;

/// Kubernetes gives a pod this long to terminate, unless the pod asks for another time.
pub(crate) const POD_GRACE_PERIOD: Duration = Duration::from_secs(30);

/// The config's settings for DRA.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DraSettings {
    /// The driver's name, if the config has that table.
    pub driver: Option<Arc<str>>,
    /// A claim that has been gone from the API for this long is released without the kubelet's
    /// call.
    pub release_after: Duration,
    /// Whether containers get files with the attributes of their claims' devices.
    pub has_metadata_files: bool,
    /// The resources that a DeviceClass should serve by its `extendedResourceName`.
    pub extended_resources: BTreeSet<String>,
}

pub(crate) struct Context {
    pub(crate) node: NodeContext,
    pub(crate) api: ApiClient,
    pub(crate) store: ClaimStore,
    pub(crate) refusals: Refusals,
    pub(crate) limitations: Observed,
    pub(crate) backends: watch::Sender<Backends>,
    pub(crate) settings: watch::Sender<DraSettings>,
    pub(crate) resource_slice_writes: ResourceSliceWrites,
    pub(crate) refused_claims: Counter,
    /// Whether claims that an earlier daemon left may be about to be released.
    pub(crate) is_releasing_stale: watch::Sender<bool>,
    node_name: Option<String>,
}

impl Context {
    pub(crate) fn new(node: NodeContext, node_name: Option<String>, settings: DraSettings) -> Self {
        Self {
            store: ClaimStore::new(node.clone()),
            refusals: Refusals::new(node.clone()),
            limitations: Observed::default(),
            api: ApiClient::default(),
            backends: watch::Sender::default(),
            settings: watch::Sender::new(settings),
            resource_slice_writes: ResourceSliceWrites::default(),
            refused_claims: Counter::default(),
            is_releasing_stale: watch::Sender::default(),
            node,
            node_name,
        }
    }

    pub(crate) fn node_name(&self) -> Result<&str, &'static str> {
        self.node_name.as_deref().ok_or("NODE_NAME is not set")
    }

    /// Returns how long a claim that an earlier daemon left must be unused. A pod that is deleted
    /// by force while it terminates leaves PodResources at once, and runs on for its grace period.
    pub(crate) fn stale_after(&self) -> Duration {
        self.settings.borrow().release_after.min(POD_GRACE_PERIOD)
    }

    /// Asks the kubelet for its pods.
    pub(crate) async fn kubelet_pods(&self) -> Option<KubeletPods> {
        let NodeContext { allocations, layout, .. } = &self.node;
        KubeletPods::read(allocations.pod_resources(), layout, self.node_name.as_deref()).await.ok()
    }
}
