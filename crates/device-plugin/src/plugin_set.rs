//! This module starts and stops one device plugin for each resource that is offered.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use devplug_inventory::{Resource, Via};
use devplug_node::{
    BackendResources, FrontEnd, NodeContext, PreparationSender, RegistrationState, socket,
};
use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::bridge::{self, InheritedBridges};
use crate::context::Context;
use crate::plugin::PluginState;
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
    /// The bridges that the previous leader left. This is `Some` while this daemon leads.
    inherited: Option<InheritedBridges>,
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
    pub fn start(node: NodeContext) -> io::Result<Self> {
        Ok(Self { context: Context::start(node)?.into(), plugins: Mutex::default() })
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
        is_bridged: bool,
    ) -> RunningPlugin {
        let lists = watch::Sender::new(Arc::clone(resource));
        let state = Arc::new(PluginState::new(&self.context, backend, lists.subscribe(), preparer));
        self.context.node.election.announce_resource(&resource.name);
        let plugin = Arc::clone(&state);
        let registrar = tokio::spawn(async move { Registrar::new(plugin).run(is_bridged).await });
        RunningPlugin { _registrar: AbortOnDropHandle::new(registrar), lists, state }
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

#[async_trait]
impl FrontEnd for DevicePluginSet {
    fn offer(&self, backend: &str, offered: Option<&BackendResources>) {
        let Plugins { by_backend, inherited } = &mut *self.plugins();
        let mut previous = by_backend.remove(backend).unwrap_or_default();
        let Some(BackendResources { resources, preparer }) = offered else { return };
        // The kubelet learns of PreStartContainer only from a registration, so a change needs a new
        // one.
        previous.retain(|_, plugin| plugin.state.preparer.is_some() == preparer.is_some());
        let serve = |resource: &Arc<Resource>| {
            let plugin = match previous.remove(&resource.name) {
                Some(plugin) => {
                    plugin.lists.send_replace(Arc::clone(resource));
                    plugin
                }
                None => {
                    let is_bridged = inherited.as_ref().is_some_and(|all| all.take(&resource.name));
                    self.start_plugin(backend, resource, preparer.clone(), is_bridged)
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
        // A killed leader's lock is free a moment before its sockets stop listening.
        tokio::spawn(async move {
            tokio::time::sleep(EXIT_LAG).await;
            socket::remove_dead(sockets).await;
        });
    }

    async fn hand_over(&self, may_bridge: bool) -> BTreeSet<ResourceName> {
        let inherited = self.plugins().inherited.take();
        let mut bridged = inherited.map(InheritedBridges::into_remaining).unwrap_or_default();
        // A pod whose admission straddled the handover would fail for good.
        self.context.admission.until_quiet().await;
        if may_bridge {
            let plugins = self.states();
            bridged.extend(
                join_all(plugins.iter().map(|one| bridge::request(one)))
                    .await
                    .into_iter()
                    .flatten(),
            );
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
