//! A front end is one of the two ways in which devices reach pods: the device-plugin API, or DRA.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use devplug_inventory::Resource;
use devplug_sdk::ResourceName;
use prometheus_client::registry::Registry;

use crate::offered_devices::OfferedDevices;
use crate::prepare::PreparationSender;

/// The resources of one backend, for all front ends. Each resource's `via` says which one serves
/// it.
#[derive(Debug, Clone, Default)]
pub struct BackendResources {
    /// The resources, each with its list of devices.
    pub resources: Vec<Arc<Resource>>,
    /// The channel for preparation requests, if the backend resets devices before a container gets
    /// them.
    pub preparer: Option<PreparationSender>,
}

/// The pipelines and the election drive a front end through this trait.
#[async_trait]
pub trait FrontEnd: Send + Sync {
    /// Replaces the resources that are served for `backend`. `None` means that they are not known,
    /// as on a standby or before the first scan.
    ///
    /// This method must not wait. The caller has locked admission, so that no device is granted
    /// between the caller's last look at the holds and this change.
    fn offer(&self, backend: &str, resources: Option<&BackendResources>);

    /// Loads what the previous leader left, just before this daemon leads. The kubelet still calls
    /// the previous leader for the `bridged` resources.
    async fn take_over(&self, bridged: &BTreeSet<ResourceName>);

    /// Gets ready for the next leader, just before this daemon steps down. If that leader's
    /// devices are known, the front end may go on granting them until it has registered their
    /// resources. Returns those resources.
    async fn hand_over(&self, _next: Option<&OfferedDevices>) -> BTreeSet<ResourceName> {
        BTreeSet::new()
    }

    /// Does the front end's background work. Returns only if the daemon must be restarted.
    async fn run(&self) -> io::Error;

    /// Adds the front end's counters to `registry`.
    fn register_metrics(&self, registry: &mut Registry);
}
