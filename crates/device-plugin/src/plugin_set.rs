//! This module starts and stops one device plugin for each resource that is offered.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use devplug_inventory::{LEAVING_REASON, Resource, Via};
use devplug_node::{
    BackendResources, FrontEnd, NodeContext, OfferedDevices, PreparationSender, RegistrationState,
    socket,
};
use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::bridge;
use crate::context::{Context, Options};
use crate::inherited_bridges::{InheritedBridge, InheritedBridges};
use crate::plugin::{BridgeState, PluginState};
use crate::registrar::Registrar;

/// The kernel closes all files of a killed process within this time.
const EXIT_LAG: Duration = Duration::from_secs(1);

/// The device plugins of all backends.
#[derive(Debug)]
pub struct DevicePluginSet {
    context: Arc<Context>,
    plugins: Mutex<Plugins>,
}

#[derive(Debug, Default)]
struct Plugins {
    by_backend: BTreeMap<String, BTreeMap<ResourceName, RunningPlugin>>,
    /// The backends whose resources are not known.
    unknown: BTreeSet<String>,
    /// The bridges that the previous leader left. This is `Some` while this daemon leads.
    inherited: Option<InheritedBridges>,
    /// The devices of the next leader, from the start of a handover.
    next_leader: Option<OfferedDevices>,
    /// Whether an earlier daemon had left sockets when this one began to lead.
    has_found_sockets: bool,
}

/// A plugin with its registrar. Dropping it ends the resource's registration, with no last list.
#[derive(Debug)]
struct RunningPlugin {
    /// This field is declared first, so that the registrar ends before the channel of lists does.
    _registrar: AbortOnDropHandle<Infallible>,
    lists: watch::Sender<Arc<Resource>>,
    state: Arc<PluginState>,
}

impl DevicePluginSet {
    /// Starts the admission thread. Nothing is registered until it is offered.
    pub fn start(node: NodeContext, options: Options) -> io::Result<Self> {
        Ok(Self { context: Context::start(node, options)?.into(), plugins: Mutex::default() })
    }

    /// Returns once every resource has been withdrawn, and has left the kubelet.
    pub async fn until_withdrawn(&self) {
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }

    /// Returns once the admission thread has shown that it is not stuck.
    pub async fn ping(&self) {
        let _ = self.context.admission.runtime.spawn(async {}).await;
    }

    /// Returns the state of each resource's registration.
    pub fn registrations(&self) -> BTreeMap<ResourceName, RegistrationState> {
        let states = self.states().into_iter();
        states.map(|plugin| (plugin.name.clone(), plugin.registration.borrow().clone())).collect()
    }

    /// Returns a resource that should be registered and is not. A retired resource does not count,
    /// because another plugin may have its name by now.
    pub fn find_unregistered(&self) -> Option<ResourceName> {
        let is_missing = |plugin: &Arc<PluginState>| {
            !plugin.registration.borrow().is_registered && !plugin.resource.borrow().retired
        };
        self.states().into_iter().find(is_missing).map(|plugin| plugin.name.clone())
    }

    fn plugins(&self) -> MutexGuard<'_, Plugins> {
        self.plugins.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn states(&self) -> Vec<Arc<PluginState>> {
        let plugins = self.plugins();
        let all = plugins.by_backend.values().flat_map(BTreeMap::values);
        all.map(|plugin| Arc::clone(&plugin.state)).collect()
    }

    fn start_plugin(
        &self,
        backend: &str,
        resource: &Arc<Resource>,
        preparer: Option<PreparationSender>,
        bridge: Option<InheritedBridge>,
        has_found_sockets: bool,
    ) -> RunningPlugin {
        let lists = watch::Sender::new(Arc::clone(resource));
        let state = Arc::new(PluginState::new(&self.context, backend, lists.subscribe(), preparer));
        let election = &self.context.node.election;
        let is_new = election.announce_resource(&resource.name);
        let follows_a_daemon = !is_new || has_found_sockets || election.has_had_peers();
        let plugin = Arc::clone(&state);
        let registrar = async move { Registrar::new(plugin).run(bridge, follows_a_daemon).await };
        let registrar = self.context.tasks.spawn(registrar);
        RunningPlugin { _registrar: AbortOnDropHandle::new(registrar), lists, state }
    }

    /// Limits each resource that has devices in common with the `next` leader to those devices, and
    /// asks for its bridge. Returns the plugins of those resources.
    fn request_bridges(&self, next: &OfferedDevices) -> Vec<Arc<PluginState>> {
        let mut plugins = self.plugins();
        plugins.next_leader = Some(next.clone());
        let request = |RunningPlugin { lists, state, .. }: &RunningPlugin| {
            let resource = Arc::clone(&lists.borrow());
            let common = common_part(&resource, next);
            (state.registration.borrow().is_registered && common.has_healthy()).then(|| {
                lists.send_replace(common.into());
                state.bridge.send_replace(BridgeState::Requested);
                Arc::clone(state)
            })
        };
        plugins.by_backend.values().flat_map(BTreeMap::values).filter_map(request).collect()
    }

    /// Removes the sockets that crashed daemons of this instance have left. The directory is listed
    /// at once, because a connection to a socket that is bound later would pass for the kubelet's.
    /// Returns the sockets that it examines.
    fn remove_dead_sockets(&self) -> Vec<PathBuf> {
        let layout = &self.context.node.layout;
        let sockets = socket::list(&layout.plugin_dir, &layout.socket_prefix()).unwrap_or_default();
        tokio::spawn(socket::remove_dead(sockets.clone()));
        sockets
    }
}

/// Returns `resource` with only those devices healthy that the `next` leader has in it too.
fn common_part(resource: &Resource, next: &OfferedDevices) -> Resource {
    let mut common = resource.clone();
    common.mark_unhealthy(|offer| (!next.includes(offer)).then(|| LEAVING_REASON.to_owned()));
    common
}

#[async_trait]
impl FrontEnd for DevicePluginSet {
    fn offer(&self, backend: &str, offered: Option<&BackendResources>) {
        let Plugins { by_backend, unknown, inherited, next_leader, has_found_sockets } =
            &mut *self.plugins();
        let mut previous = by_backend.remove(backend).unwrap_or_default();
        let Some(BackendResources { resources, preparer }) = offered else {
            unknown.insert(backend.to_owned());
            return;
        };
        unknown.remove(backend);
        inherited.iter().filter(|_| unknown.is_empty()).for_each(InheritedBridges::set_all_offered);
        // The kubelet learns of PreStartContainer only from a registration, so a change needs a new
        // one.
        previous.retain(|_, plugin| plugin.state.preparer.is_some() == preparer.is_some());
        let serve = |resource: &Arc<Resource>| {
            let plugin = match previous.remove(&resource.name) {
                Some(plugin) => {
                    let is_bridging = *plugin.state.bridge.borrow() != BridgeState::None;
                    let new = match next_leader.as_ref().filter(|_| is_bridging) {
                        Some(next) => common_part(resource, next).into(),
                        None => Arc::clone(resource),
                    };
                    plugin
                        .lists
                        .send_if_modified(|old| !Arc::ptr_eq(&std::mem::replace(old, new), old));
                    plugin
                }
                None => {
                    let bridge = inherited.as_ref().and_then(|all| all.take(&resource.name));
                    self.start_plugin(
                        backend,
                        resource,
                        preparer.clone(),
                        bridge,
                        *has_found_sockets,
                    )
                }
            };
            (resource.name.clone(), plugin)
        };
        let ours = resources.iter().filter(|resource| resource.via == Via::Plugin);
        by_backend.insert(backend.to_owned(), ours.map(serve).collect());
    }

    async fn take_over(&self, bridged: &BTreeSet<ResourceName>) {
        self.plugins().inherited = Some(InheritedBridges::new(&self.context, bridged.clone()));
        let sockets = self.remove_dead_sockets();
        self.plugins().has_found_sockets |= !sockets.is_empty();
        // A killed leader's lock is free a moment before its sockets stop listening.
        tokio::spawn(async move {
            tokio::time::sleep(EXIT_LAG).await;
            socket::remove_dead(sockets).await;
        });
    }

    async fn hand_over(&self, next: Option<&OfferedDevices>) -> BTreeSet<ResourceName> {
        let inherited = self.plugins().inherited.take();
        let mut bridged = inherited.map(InheritedBridges::into_remaining).unwrap_or_default();
        // A pod whose admission straddled the end of a registration would fail for good.
        self.context.admission.until_quiet().await;
        let requested = next.map(|next| self.request_bridges(next)).unwrap_or_default();
        let opened = join_all(requested.iter().map(|one| bridge::until_open(one))).await;
        let are_all_open = opened.iter().all(Option::is_some);
        bridged.extend(opened.into_iter().flatten());
        // The other resources end next. A wait would lengthen the gap of a bridge that failed.
        if are_all_open && requested.len() < self.states().len() {
            self.context.admission.until_quiet().await;
        }
        bridged
    }

    async fn run(&self) -> io::Error {
        let mut overlaps = self.context.node.election.overlaps();
        loop {
            tokio::select! {
                error = self.context.until_mount_dies() => return error,
                // The other leader may have been killed.
                Ok(()) = overlaps.changed() => drop(self.remove_dead_sockets()),
            }
        }
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.context.metrics.register(registry);
    }
}
