//! This module has what the writers share, and makes their writes.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::ExponentialBuilder;
use kube::api::PatchParams;
use leaky_bucket::RateLimiter;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tracing::{debug, info, warn};

use crate::client::{ApiClient, ApiError, JsonRequest};
use crate::object_watch::ObjectWatch;

/// The name of each of our field managers starts with this, and goes on with the instance.
pub(super) const MANAGER_PREFIX: &str = "devplugd.";
/// Once a writer has used up its burst, it may write once in this time.
const WRITE_INTERVAL: Duration = Duration::from_secs(10);

/// The counters of writes, by kind of object.
pub type Writes = Family<[(&'static str, &'static str); 1], Counter>;

/// Who reports.
pub struct Identity {
    /// The node's name in the cluster.
    pub node: String,
    /// The name of the daemon's instance.
    pub instance: String,
    /// This function returns whether another instance, given by its name, runs on the node.
    pub is_running: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

/// What is reported. The default is nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReportSettings {
    /// Whether the Node gets labels.
    pub labels: bool,
    /// Whether Events are created.
    pub events: bool,
    /// Whether the Node gets the condition.
    pub condition: bool,
    /// Whether the node has a NodeDevices object.
    pub node_devices: bool,
    /// No pod is evicted while more nodes than this have pods to evict.
    pub max_evicting_nodes: usize,
}

pub(super) struct Context {
    pub(super) api: ApiClient,
    pub(super) identity: Identity,
    pub(super) settings: ReportSettings,
    pub(super) backoff: ExponentialBuilder,
    pub(super) node: ObjectWatch,
    pub(super) node_devices: ObjectWatch,
    /// The last error of each watch and writer that is running, by its name.
    pub(super) errors: watch::Sender<BTreeMap<&'static str, Option<ApiError>>>,
    pub(super) writes: Writes,
    /// A node has one write under way at a time, which bounds the server's queue by the number of
    /// nodes.
    pub(super) write_lock: Mutex<()>,
}

impl Context {
    /// Returns the field manager of all that is not a label.
    pub(super) fn manager(&self) -> String {
        format!("{MANAGER_PREFIX}{}", self.identity.instance)
    }

    /// Records the outcome of a round. An outage is logged once, though its reason may change.
    pub(super) fn set_error(&self, object: &'static str, error: Option<ApiError>) {
        self.errors.send_if_modified(|errors| {
            let before = errors.insert(object, error.clone());
            match (before.as_ref().and_then(Option::as_ref), &error) {
                (None, Some(ApiError { reason, .. })) => {
                    warn!(object, reason, "cannot keep the cluster up to date; trying again");
                }
                (Some(_), None) => info!(object, "the cluster is up to date again"),
                _ => {}
            }
            before != Some(error)
        });
    }
}

/// This handle makes the writes of one kind of object, and limits their rate. A flapping device, or
/// another program that undoes each write, thus costs the API server little.
pub(super) struct Writing<'a> {
    pub(super) context: &'a Context,
    object: &'static str,
    limiter: RateLimiter,
    counter: Counter,
}

impl<'a> Writing<'a> {
    pub(super) fn new(context: &'a Context, object: &'static str, burst: usize) -> Self {
        Self {
            context,
            object,
            limiter: RateLimiter::builder()
                .initial(burst)
                .max(burst)
                .interval(WRITE_INTERVAL)
                .build(),
            counter: context.writes.get_or_create_owned(&[("object", object)]),
        }
    }

    /// Sends a write. The message of an error starts with "cannot" and `what`.
    pub(super) async fn send(&self, what: &str, request: JsonRequest) -> Result<Value, ApiError> {
        self.pace().await;
        self.send_now(what, request).await
    }

    /// Waits until the rate allows another write.
    pub(super) async fn pace(&self) {
        self.limiter.acquire_one().await;
    }

    /// Sends a write for which the caller has called [`pace`](Self::pace).
    pub(super) async fn send_now(
        &self,
        what: &str,
        request: JsonRequest,
    ) -> Result<Value, ApiError> {
        let _lock = self.context.write_lock.lock().await;
        debug!(object = self.object, what, "writing to the cluster");
        self.counter.inc();
        self.context.api.json(what, request).await
    }
}

pub(super) fn patch_params(manager: String) -> PatchParams {
    PatchParams { field_manager: Some(manager), ..PatchParams::default() }
}

/// Returns each field manager of `object`, with the fields that it owns.
pub(super) fn managed_fields(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries.filter_map(|entry| Some((entry["manager"].as_str()?, &entry["fieldsV1"])))
}
