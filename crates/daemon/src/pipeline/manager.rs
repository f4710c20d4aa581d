//! This module keeps one pipeline running for each backend, as the config changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_config::{BackendConfig, Config, Descriptions};
use devplug_hotplug::Hotplug;
use devplug_node::ScanProgress;
use devplug_status::ScanReport;
use devplug_worker::Supervisor;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::info;

use super::publisher::Publisher;
use super::scan_loop::{Channels, ScanLoop};
use crate::daemon::Daemon;
use crate::settings::Settings;

/// These workers open their backends while the rest of the daemon starts.
#[derive(Default)]
pub(crate) struct EarlyWorkers(BTreeMap<String, Supervisor>);

impl EarlyWorkers {
    pub(crate) async fn start(config: &Config, settings: &Settings) -> Self {
        let mut workers = BTreeMap::new();
        // Any other backend may turn out not to be for this node, or may not be opened yet.
        let is_certain = |backend: &&BackendConfig| {
            config.node_selectors.is_empty()
                && backend.library.is_none()
                && backend.wait_for.is_empty()
        };
        for backend in config.backends.iter().filter(is_certain) {
            let mut supervisor = Supervisor::new(settings.launch(backend));
            supervisor.begin_opening().await;
            workers.insert(backend.name.clone(), supervisor);
        }
        Self(workers)
    }
}

pub(crate) struct PipelineManager {
    hotplug: Hotplug,
    workers: EarlyWorkers,
    daemon: Arc<Daemon>,
    descriptions: watch::Sender<Descriptions>,
    pipelines: BTreeMap<String, (watch::Sender<Arc<BackendConfig>>, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl PipelineManager {
    /// The pipelines send the description of each library that they load to `descriptions`.
    pub(crate) fn new(
        hotplug: Hotplug,
        workers: EarlyWorkers,
        daemon: Arc<Daemon>,
        descriptions: watch::Sender<Descriptions>,
    ) -> Self {
        Self {
            hotplug,
            workers,
            daemon,
            descriptions,
            pipelines: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Runs exactly these backends. A backend whose config is unchanged is not disturbed.
    pub(crate) fn apply(&mut self, backends: Vec<BackendConfig>) {
        let running = &self.daemon.backends;
        self.pipelines.retain(|name, (_, task)| {
            let stays = backends.iter().any(|backend| backend.name == *name);
            if !stays {
                info!(backend = name, "the backend is turned off");
                task.abort();
                running.views.send_modify(|all| drop(all.remove(name)));
                running.fault_requests.send_modify(|all| drop(all.remove(name)));
            }
            stays
        });
        running.progress.send_modify(|all| {
            let progress = |backend: &BackendConfig| match all.get(&backend.name) {
                _ if backend.retired => ScanProgress::Retired,
                None | Some(ScanProgress::Retired) => ScanProgress::Pending,
                Some(known) => *known,
            };
            *all =
                backends.iter().map(|backend| (backend.name.clone(), progress(backend))).collect();
        });
        for backend in backends {
            match self.pipelines.get(&backend.name) {
                Some((config, _)) if **config.borrow() == backend => {}
                Some((config, _)) => drop(config.send_replace(Arc::new(backend))),
                None => self.start(backend),
            }
        }
    }

    /// Returns only if a pipeline ends by itself, which is a bug.
    pub(crate) async fn failure(&mut self) -> Option<JoinError> {
        loop {
            match self.tasks.join_next().await {
                Some(Err(error)) if error.is_cancelled() => {}
                Some(result) => return result.err(),
                None => std::future::pending().await,
            }
        }
    }

    fn start(&mut self, backend: BackendConfig) {
        let name = backend.name.clone();
        let (config, reports) =
            (watch::Sender::new(Arc::new(backend)), watch::Sender::new(ScanReport::default()));
        let ((preparer, preparations), (fault_requester, fault_requests)) =
            (mpsc::channel(1), mpsc::channel(1));
        self.daemon
            .backends
            .fault_requests
            .send_modify(|all| drop(all.insert(name.clone(), fault_requester)));
        let publisher =
            Publisher::new(&self.daemon, config.subscribe(), reports.subscribe(), preparer);
        let channels = Channels {
            configs: config.subscribe(),
            events: self.hotplug.subscribe(),
            preparations,
            fault_requests,
            descriptions: self.descriptions.clone(),
            reports,
        };
        let scan_loop = ScanLoop::new(&self.daemon, channels, self.workers.0.remove(&name));
        let task = self.tasks.spawn(async {
            tokio::select! { _ = scan_loop.run() => {}, () = publisher.run() => {} }
        });
        self.pipelines.insert(name, (config, task));
    }
}
