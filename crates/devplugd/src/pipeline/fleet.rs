//! Keeps one pipeline running for each backend, as the config changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_hotplug::Hotplug;
use devplug_kubelet::Progress;
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::info;

use super::publisher::Publisher;
use super::scanner::Wiring;
use super::{Report, Scanner};
use crate::cli::Common;
use crate::config::{BackendConfig, Descriptions};
use crate::daemon::Daemon;

pub struct Fleet<'a> {
    common: &'a Common,
    hotplug: Hotplug,
    daemon: Arc<Daemon>,
    descriptions: watch::Sender<Descriptions>,
    pipelines: BTreeMap<String, (watch::Sender<Arc<BackendConfig>>, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl<'a> Fleet<'a> {
    /// What each library says of itself goes to `descriptions`.
    pub fn new(
        common: &'a Common,
        hotplug: Hotplug,
        daemon: Arc<Daemon>,
        descriptions: watch::Sender<Descriptions>,
    ) -> Self {
        Self {
            common,
            hotplug,
            daemon,
            descriptions,
            pipelines: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Runs exactly these backends. One whose config is the same is not disturbed.
    pub fn apply(&mut self, backends: Vec<BackendConfig>) {
        self.pipelines.retain(|name, (_, task)| {
            let stays = backends.iter().any(|backend| backend.name == *name);
            if !stays {
                info!(backend = name, "the backend is turned off");
                task.abort();
                self.daemon.views.send_modify(|all| drop(all.remove(name)));
            }
            stays
        });
        self.daemon.progress.send_modify(|all| {
            let progress = |backend: &BackendConfig| match all.get(&backend.name) {
                _ if backend.retired => Progress::Draining,
                None | Some(Progress::Draining) => Progress::Pending,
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

    /// Returns if a pipeline ends by itself, which is a bug.
    pub async fn failure(&mut self) -> Option<JoinError> {
        loop {
            match self.tasks.join_next().await {
                Some(Err(error)) if error.is_cancelled() => {}
                Some(result) => return result.err(),
                None => std::future::pending().await,
            }
        }
    }

    fn start(&mut self, backend: BackendConfig) {
        let Daemon { kubelet, meters, progress, views, .. } = &*self.daemon;
        let ((preparer, preparations), (pardoner, pardons)) = (mpsc::channel(1), mpsc::channel(1));
        let scanner = Scanner::new(&backend, self.common, kubelet.holds(), kubelet.serving());
        let name = backend.name.clone();
        let (config, reports) =
            (watch::Sender::new(Arc::new(backend)), watch::Sender::new(Report::default()));
        let publisher =
            Publisher::new(config.subscribe(), reports.subscribe(), preparer, &self.daemon).run(
                progress.clone(),
                views.clone(),
                pardoner,
            );
        let scanner = scanner.run(Wiring {
            configs: config.subscribe(),
            mailbox: self.hotplug.subscribe(),
            preparations,
            descriptions: self.descriptions.clone(),
            reports,
            pardons,
            meters: meters.of_backend(&name),
        });
        let task = self.tasks.spawn(async {
            tokio::select! { () = scanner => {}, () = publisher => {} }
        });
        self.pipelines.insert(name, (config, task));
    }
}
