//! This module gathers the parts of a running daemon, and takes snapshots of them for reports.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use devplug_config::Config;
use devplug_node::{BlockingQueue, ContainerStarts, NodeContext, Role, ScanProgress};
use devplug_status::status::{DaemonInfo, NodeProblem, NodeProblemKind, Status};
use devplug_status::{BackendStatus, ConfigView, LiveState, NodeSnapshot};
use tokio::sync::{Mutex, watch};

use crate::backends::Backends;
use crate::cluster_state::ClusterState;
use crate::cordons::CordonStore;
use crate::counters::Counters;
use crate::front_ends::FrontEnds;
use crate::settings::{RunSettings, Settings};

/// The parts of a running daemon that its tasks share.
pub(crate) struct Daemon {
    pub(crate) settings: Settings,
    pub(crate) run: RunSettings,
    pub(crate) node: NodeContext,
    pub(crate) front_ends: FrontEnds,
    pub(crate) backends: Backends,
    pub(crate) config: watch::Sender<Arc<ConfigView>>,
    pub(crate) cordons: CordonStore,
    pub(crate) counters: Counters,
    pub(crate) cluster: ClusterState,
    pub(crate) problems: watch::Sender<Vec<NodeProblem>>,
    started: Instant,
    /// Reports are computed one at a time, so that they take one core at most. The queue reads what
    /// they need from a disk.
    reporting: Arc<Mutex<BlockingQueue>>,
    /// When the containers last started, as of the latest report.
    container_starts: watch::Sender<Arc<ContainerStarts>>,
}

impl Daemon {
    /// Returns once the daemon knows what pods hold, and which devices are cordoned.
    pub(crate) async fn start(
        settings: &Settings,
        run: &RunSettings,
        config: &Config,
    ) -> io::Result<Self> {
        let node = NodeContext::start(Arc::clone(&settings.layout)).await;
        if run.awaits_devices && node.allocations.holds().borrow().iter().next().is_some() {
            node.election.await_devices();
        }
        let (cordons, front_ends) = tokio::join!(
            CordonStore::open(&settings.layout),
            FrontEnds::start(&node, settings, run, config)
        );
        Ok(Self {
            settings: settings.clone(),
            run: run.clone(),
            node,
            front_ends: front_ends?,
            backends: Backends::default(),
            config: watch::Sender::new(settings.config.view(config).into()),
            cordons,
            counters: Counters::default(),
            cluster: ClusterState {
                config: watch::Sender::new(config.cluster.clone()),
                ..Default::default()
            },
            problems: watch::Sender::default(),
            started: Instant::now(),
            reporting: Arc::default(),
            container_starts: watch::Sender::default(),
        })
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.node.election.is_leader()
    }

    /// Returns how the daemon is ready, or why it is not.
    pub(crate) fn readiness(&self) -> Result<&'static str, String> {
        // A rollout of a bad config must stop at this node, although its pods are served.
        if self.config.borrow().is_fallback {
            return Err("its config is refused, and the last good config stands in".to_owned());
        }
        let problems = self.problems.borrow();
        if let Some(one) = problems.iter().find(|one| one.kind == NodeProblemKind::GroupsOverlap) {
            return Err(one.message.clone());
        }
        let mut reason = match (self.node.election.role(), self.front_end_obstacle()) {
            (Role::Pending, _) => "it does not serve yet".to_owned(),
            (Role::Leader, Some(obstacle)) => obstacle,
            (Role::Leader, None) if let Some(backend) = self.backends.find_unpublished() => {
                format!("the resources of backend {backend} are not offered yet")
            }
            (Role::Leader, None) if self.leads_only_to_report() => "it has no devices".to_owned(),
            (Role::Leader, None) => return Ok("serving"),
            (Role::Superseded, _) => return Ok("standing by for a newer daemon"),
        };
        for (backend, progress) in self.backends.progress.borrow().iter() {
            if matches!(progress, ScanProgress::Pending | ScanProgress::Failed) {
                reason += &format!("; backend {backend} has had no good scan");
            }
        }
        Err(reason)
    }

    /// Returns whether no backend has scanned, for another reason than that the node lacks the
    /// hardware's driver.
    fn leads_only_to_report(&self) -> bool {
        let views = self.backends.views.borrow();
        self.cluster.config.borrow().is_some()
            && views.values().all(|view| view.report.offers.is_none())
            && views
                .values()
                .any(|view| view.status() == BackendStatus::Failed || view.config.awaits_labels)
    }

    fn front_end_obstacle(&self) -> Option<String> {
        let unregistered = self.front_ends.device_plugins.find_unregistered();
        unregistered.map(|name| format!("{name} is not registered with the kubelet")).or_else(
            || {
                // A daemon that has published once stays ready during an outage of the API server.
                let drivers = self.front_ends.dra_drivers().into_iter();
                drivers
                    .filter(|one| !one.registration.registered || one.slices.is_none())
                    .find_map(|one| one.obstacle())
            },
        )
    }

    /// Computes a report on another thread. On a large node that takes long, and the device lists
    /// must not wait for it.
    pub(crate) async fn report<T: Send + 'static>(
        self: &Arc<Self>,
        compute: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> io::Result<T> {
        let mut guard = Arc::clone(&self.reporting).lock_owned().await;
        let dir = self.settings.layout.container_log_dir.clone();
        let read = move || ContainerStarts::read(&dir);
        if let Ok(starts) = guard.run(BlockingQueue::TIMEOUT, read).await {
            self.container_starts.send_replace(starts.into());
        }
        let daemon = Arc::clone(self);
        let work = move || {
            let _guard = guard;
            compute(&daemon)
        };
        Ok(tokio::task::spawn_blocking(work).await?)
    }

    pub(crate) fn snapshot(&self) -> NodeSnapshot {
        let holds = self.node.allocations.holds().borrow().clone();
        let live = LiveState {
            is_leader: self.is_leader(),
            registrations: self.front_ends.device_plugins.registrations(),
            holders: self.node.allocations.pod_resources().holders(),
            container_starts: Arc::clone(&self.container_starts.borrow()),
            drivers: self.front_ends.dra_drivers(),
            claims: self.front_ends.dra_claims(&self.node),
            holds,
        };
        let config = Arc::clone(&self.config.borrow());
        let views = self.backends.views.borrow().clone();
        NodeSnapshot::new(config, views.into_values(), self.cordons.current(), Some(live))
    }

    pub(crate) fn status(&self, with_obstacles: bool) -> Status {
        self.status_of(&self.snapshot(), with_obstacles)
    }

    pub(crate) fn status_of(&self, node: &NodeSnapshot, with_obstacles: bool) -> Status {
        let names = node.backends.iter().map(|(view, _)| &view.config.name);
        let info = DaemonInfo {
            instance: self.settings.layout.instance.to_string(),
            started: self.started,
            readiness: self.readiness(),
            problems: self.problems.borrow().clone(),
            cluster: self.cluster.objects.borrow().clone(),
            restarts: names
                .map(|name| (name.clone(), self.counters.of_backend(name).restarts.get()))
                .collect(),
        };
        Status::new(node, &info, with_obstacles)
    }
}
