//! To the kubelet, each resource is a device plugin of its own.

use std::sync::{Arc, Mutex};

use devplug_inventory::Resource;
use devplug_node::{Layout, LeaderGuard, PreparationSender, RegistrationState};
use devplug_sdk::ResourceName;
use tokio::sync::watch;

use crate::context::Context;
use crate::proto::DevicePluginOptions;

/// The state of one resource's plugin, which outlasts its registrations.
#[derive(Debug)]
pub(crate) struct PluginState {
    pub(crate) name: ResourceName,
    pub(crate) backend: String,
    /// The resource's list. The channel closes when the resource is withdrawn.
    pub(crate) resource: watch::Receiver<Arc<Resource>>,
    pub(crate) preparer: Option<PreparationSender>,
    pub(crate) registration: watch::Sender<RegistrationState>,
    pub(crate) bridge: watch::Sender<BridgeState>,
    pub(crate) context: Arc<Context>,
    /// The next leader waits for as long as a connection may be open, unless that is a bridge.
    leader_guard: Mutex<Option<LeaderGuard>>,
}

/// How far a resource has got in being bridged to the next leader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum BridgeState {
    #[default]
    None,
    /// The handover has asked the registrar for a bridge.
    Requested,
    /// The kubelet still calls this daemon, and will take a new registration with no teardown.
    Open,
    /// The kubelet has hung up.
    Closed,
}

impl PluginState {
    pub(crate) fn new(
        context: &Arc<Context>,
        backend: &str,
        resource: watch::Receiver<Arc<Resource>>,
        preparer: Option<PreparationSender>,
    ) -> Self {
        let name = resource.borrow().name.clone();
        Self {
            name,
            backend: backend.to_owned(),
            resource,
            preparer,
            registration: watch::Sender::default(),
            bridge: watch::Sender::default(),
            context: Arc::clone(context),
            leader_guard: context.node.election.guard().into(),
        }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.context.node.layout
    }

    /// Returns the plugin's options. The kubelet asks once for each registration, which is enough
    /// because no slot becomes awaited later.
    pub(crate) fn options(&self) -> DevicePluginOptions {
        let pre_start = self.preparer.is_some() || !self.resource.borrow().awaited.is_empty();
        DevicePluginOptions { pre_start, preferred_allocation: true }
    }

    /// Records why the kubelet does not call this daemon.
    pub(crate) fn set_obstacle(&self, reason: &str) {
        self.registration.send_modify(|state| state.obstacle = Some(reason.to_owned()));
    }

    /// Lets the next leader begin while this plugin's connection is still open.
    pub(crate) fn release_leader_guard(&self) {
        drop(self.leader_guard.lock().map(|mut guard| guard.take()));
    }
}
