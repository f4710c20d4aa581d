//! This module applies each new config to the running daemon.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_config::{Config, Descriptions, Diagnostic, History, Problem, Selection, Severity};
use devplug_hotplug::Hotplug;
use devplug_inventory::Holds;
use devplug_node::State;
use devplug_node::state::RETRY_INTERVAL;
use devplug_sdk::Labels;
use devplug_status::ConfigView;
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, sleep_until, timeout};
use tracing::{error, info, warn};

use crate::config_watcher::{ConfigWatcher, LoadResult};
use crate::daemon::Daemon;
use crate::pipeline::{EarlyWorkers, PipelineManager};
use crate::saved_configs::SavedConfigs;
use crate::settings::Settings;

/// A config that needs the node's labels waits this long for them before it comes into force.
const LABELS_TIMEOUT: Duration = Duration::from_secs(2);

/// The config that a daemon starts with.
pub(crate) struct FirstConfig {
    pub(crate) config: Config,
    /// The errors of the config file, if `config` is the last good config instead.
    refused: Option<Vec<Diagnostic>>,
    state: State<SavedConfigs>,
}

impl FirstConfig {
    /// Chooses the file's config or else the last good one, because exiting would cost the node's
    /// pods their devices. Returns `None` if the file is refused and no earlier config was saved.
    pub(crate) async fn choose(
        loaded: Result<Config, Vec<Diagnostic>>,
        settings: &Settings,
    ) -> Option<Self> {
        let state = SavedConfigs::read(&settings.layout).await;
        let (config, refused) = match loaded {
            Ok(config) => (config, None),
            Err(errors) => (settings.config.parse(state.get().last_good()?).ok()?, Some(errors)),
        };
        Some(Self { config, refused, state })
    }

    /// Returns the last good config, which is all that the boot service has.
    pub(crate) async fn last_good(settings: &Settings) -> Option<Self> {
        let state = SavedConfigs::read(&settings.layout).await;
        let Some(text) = state.get().last_good() else {
            error!(dir = settings.layout.instance_state_dir().to_str(), "no config was saved");
            return None;
        };
        let config = settings.log.report_all(settings.config.parse(text)).ok()?;
        Some(Self { config, refused: None, state })
    }
}

/// The reloader keeps the pipelines and the front ends in step with the config file, and with
/// the node's labels.
pub(crate) struct Reloader {
    daemon: Arc<Daemon>,
    history: History,
    state: State<SavedConfigs>,
    /// The latest config that was valid, and that its libraries accepted too.
    last_good: Option<String>,
    /// Whether the config that the daemon started with is still in force.
    is_first: bool,
    watcher: ConfigWatcher,
    pipelines: PipelineManager,
    descriptions: watch::Receiver<Descriptions>,
    holds: watch::Receiver<Holds>,
    leadership: watch::Receiver<bool>,
    node_labels: watch::Receiver<Option<Labels>>,
    /// Whether to log a reload that changes nothing, as after SIGHUP or a bad file.
    log_unchanged: bool,
    /// Whether the file is refused only because the node's labels are not known yet.
    awaits_labels: bool,
}

impl Reloader {
    pub(crate) async fn start(
        FirstConfig { config, refused, state }: FirstConfig,
        hotplug: Hotplug,
        workers: EarlyWorkers,
        daemon: &Arc<Daemon>,
    ) -> io::Result<Self> {
        let (description_sender, descriptions) = watch::channel(Descriptions::new());
        let known_labels =
            daemon.settings.node_labels.as_ref().or(state.get().node_labels.as_ref());
        daemon.cluster.node_labels.send_replace(known_labels.cloned());
        let config = select(daemon, config).await;
        daemon.config.send_replace(daemon.settings.config.view(&config).into());
        let mut reloader = Self {
            node_labels: daemon.cluster.node_labels.subscribe(),
            last_good: state.get().last_good().cloned(),
            is_first: true,
            state,
            daemon: Arc::clone(daemon),
            descriptions,
            history: History::new(config),
            watcher: ConfigWatcher::start(
                daemon.run.until_pod.is_none().then(|| daemon.settings.config.clone()),
            )?,
            pipelines: PipelineManager::new(
                hotplug,
                workers,
                Arc::clone(daemon),
                description_sender,
            ),
            holds: daemon.node.allocations.holds(),
            leadership: daemon.node.election.leadership(),
            log_unchanged: false,
            awaits_labels: false,
        };
        refused.into_iter().for_each(|errors| reloader.report_fallback(errors));
        Ok(reloader)
    }

    /// Applies each new config. Each request in `handovers` is answered once the pipelines know the
    /// previous leader's configs. This returns only if a pipeline ends.
    pub(crate) async fn run(
        mut self,
        mut hangups: Signal,
        mut handovers: mpsc::Receiver<oneshot::Sender<()>>,
    ) -> io::Error {
        self.merge_saved();
        let mut handover: Option<oneshot::Sender<()>> = None;
        let mut applied: Vec<(String, Selection)> = Vec::new();
        loop {
            // The holds are copied, because Allocate would wait for as long as they are borrowed.
            let holds = self.holds.borrow_and_update().clone();
            let next = self.history.prune(&holds, Instant::now());
            let identities = self.history.identities();
            if identities != applied {
                self.apply_history();
                applied = identities;
            }
            if let Some(handover) = handover.take() {
                let _ = handover.send(());
            }
            let current = self.history.current();
            if current.backends.iter().all(|one| one.description.is_some() && one.refusal.is_none())
            {
                self.last_good = Some(current.text.clone());
            }
            let is_leader = *self.leadership.borrow_and_update();
            if is_leader {
                let labels =
                    self.node_labels.borrow().clone().filter(|_| current.cluster.is_some());
                self.state.set(SavedConfigs::new(&applied, self.last_good.as_ref(), labels)).await;
            }
            tokio::select! {
                Some(loaded) = self.watcher.next() => {
                    if self.apply_loaded(loaded).await {
                        applied.clear();
                    }
                }
                Some(()) = hangups.recv() => {
                    self.log_unchanged = true;
                    if !self.watcher.reload() {
                        warn!("a config from standard input or a pipe cannot be reloaded");
                    }
                }
                Some(done) = handovers.recv() => {
                    self.state.read().await;
                    self.merge_saved();
                    handover = Some(done);
                }
                () = sleep(RETRY_INTERVAL), if is_leader && !self.state.is_saved() => {
                    if self.state.is_unread() && self.state.read().await {
                        self.merge_saved();
                    }
                }
                Ok(()) = self.descriptions.changed() => {
                    self.apply_descriptions();
                    applied.clear();
                }
                Ok(()) = self.node_labels.changed() => self.apply_labels(),
                Ok(()) = self.holds.changed() => {}
                Ok(()) = self.leadership.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => {}
                panic = self.pipelines.failure() => {
                    return panic.map_or_else(|| io::Error::other("a backend's pipeline ended"), io::Error::from);
                }
            }
        }
    }

    fn apply_history(&mut self) {
        let (config, daemon) = (self.history.current(), &self.daemon);
        self.pipelines.apply(self.history.backends());
        daemon.front_ends.configure(config);
        self.configure_cluster();
        let identity = config
            .selection
            .unmatched
            .iter()
            .fold(config.text.clone(), |all, one| all + one + "\n");
        let is_fallback = daemon.config.borrow().is_fallback;
        daemon.node.election.set_config(&identity, is_fallback, config.cluster.is_some());
    }

    /// A config that awaits the node's labels keeps its own `[cluster]`, through which they come.
    fn configure_cluster(&self) {
        if !self.awaits_labels {
            self.daemon.cluster.configure(self.history.current());
        }
    }

    /// Follows a change of the node's labels, if it changes which selectors fit.
    fn apply_labels(&mut self) {
        if self.awaits_labels {
            self.watcher.reload();
        }
        let selected = self.history.current().select(self.node_labels.borrow().as_ref());
        let Some(mut config) = selected else { return };
        info!("the node's labels select another part of the config");
        let errors = config.apply_descriptions(&self.descriptions.borrow());
        errors.iter().for_each(|error| self.daemon.settings.log.report(error));
        self.history.replace(config, Instant::now());
        self.update_view();
    }

    /// Shows the config in force again, after a change that left its text as it was.
    fn update_view(&self) {
        self.daemon.config.send_modify(|view| {
            let ConfigView { since, refused, is_fallback, .. } = ConfigView::clone(view);
            let new = self.daemon.settings.config.view(self.history.current());
            *view = ConfigView { since, refused, is_fallback, ..new }.into();
        });
    }

    /// Adds the configs that another daemon saved to the history.
    fn merge_saved(&mut self) {
        self.history.merge_saved(
            self.state.get().identities(),
            &self.descriptions.borrow(),
            Instant::now(),
        );
    }

    fn report_fallback(&mut self, errors: Vec<Diagnostic>) {
        error!("the config is refused; starting with the last good one");
        (self.is_first, self.log_unchanged) = (false, true);
        let view = self.daemon.settings.config.view(self.history.current());
        let refused = Some((errors, Instant::now()));
        self.daemon.config.send_replace(ConfigView { refused, is_fallback: true, ..view }.into());
    }

    /// Returns the last good config, if it can replace the first config: it must differ from that
    /// one, and the libraries must accept it.
    fn fallback(&self) -> Option<Config> {
        let text = self
            .last_good
            .as_ref()
            .filter(|text| self.is_first && **text != self.history.current().text)?;
        let config = self.daemon.settings.config.parse(text).ok()?;
        let mut config = config.select(self.node_labels.borrow().as_ref()).unwrap_or(config);
        config.apply_descriptions(&self.descriptions.borrow()).is_empty().then_some(config)
    }

    /// Checks the configs against the libraries' latest descriptions.
    fn apply_descriptions(&mut self) {
        let lines = |config: &Config| Vec::from_iter(config.warnings.iter().map(|w| w.line));
        let warned = lines(self.history.current());
        let errors = self.history.apply_descriptions(&self.descriptions.borrow());
        let warnings = self.history.current().warnings.iter().filter(|w| !warned.contains(&w.line));
        errors.iter().chain(warnings).for_each(|problem| self.daemon.settings.log.report(problem));
        if !errors.is_empty()
            && let Some(config) = self.fallback()
        {
            self.history.replace(config, Instant::now());
            return self.report_fallback(errors);
        }
        self.update_view();
        // A file that was refused under a library's previous description may be valid under the new
        // one.
        if self.log_unchanged {
            self.watcher.reload();
        }
    }

    /// Puts a newly loaded config in force, or logs why it is refused. Returns whether that ended a
    /// fallback to the last good config.
    async fn apply_loaded(&mut self, (loaded, text): LoadResult) -> bool {
        let was_fallback = self.daemon.config.borrow().is_fallback;
        self.awaits_labels = false;
        let loaded = match loaded {
            Ok(config) => self.prepare(config).await,
            refused => refused,
        };
        let log_unchanged = std::mem::replace(&mut self.log_unchanged, loaded.is_err());
        match loaded {
            Ok(config) if config.text == self.history.current().text => {
                if log_unchanged {
                    info!("the config is unchanged");
                    self.daemon.config.send_modify(|view| {
                        let view = Arc::make_mut(view);
                        (view.refused, view.is_fallback) = (None, false);
                    });
                }
            }
            Ok(config) => self.replace(config),
            Err(errors) => {
                errors.iter().for_each(|error| self.daemon.settings.log.report(error));
                let current = self.history.current();
                // A daemon that started with a bad file stays unready, which stops the rollout.
                let rest = text
                    .filter(|_| !was_fallback)
                    .and_then(|text| current.with_good_files_of(&text, &errors));
                if let Some(config) = rest.filter(|config| config.text != current.text)
                    && let Ok(config) = self.prepare(config).await
                {
                    self.replace(config);
                    error!("a file of the config is refused; the other files' changes apply");
                } else {
                    error!("the config is refused; the last good one stays in force");
                }
                self.daemon.counters.count_reload(false);
                let refused = Some((errors, Instant::now()));
                self.daemon.config.send_modify(|view| Arc::make_mut(view).refused = refused);
            }
        }
        self.configure_cluster();
        was_fallback && !self.daemon.config.borrow().is_fallback
    }

    /// Returns the part of a valid config that is for this node, unless a library refuses it or
    /// the node's labels are unknown.
    async fn prepare(&mut self, config: Config) -> Result<Config, Vec<Diagnostic>> {
        let mut config = select(&self.daemon, config).await;
        // A pod that predates `[cluster]` may never get the labels, and must serve on.
        if config.selection.awaits_labels && !self.history.current().selection.awaits_labels {
            self.awaits_labels = true;
            let problem = Problem::new(
                None,
                "`node_selector` needs the node's labels, which are not known yet",
            )
            .help("the config applies once the API server has told them");
            return Err(vec![problem.into_diagnostic(Severity::Error, &config.path, "")]);
        }
        let errors = config.apply_descriptions(&self.descriptions.borrow());
        let is_new = config.text != self.history.current().text;
        if is_new && !errors.is_empty() { Err(errors) } else { Ok(config) }
    }

    fn replace(&mut self, config: Config) {
        config.warnings.iter().for_each(|warning| self.daemon.settings.log.report(warning));
        info!("the config is reloaded");
        self.daemon.counters.count_reload(true);
        self.daemon.config.send_replace(self.daemon.settings.config.view(&config).into());
        self.history.replace(config, Instant::now());
        self.is_first = false;
    }
}

/// Returns the part of `config` that is for this node. If the node's labels are not known, this
/// first gives the API server a moment to tell them.
async fn select(daemon: &Daemon, config: Config) -> Config {
    let mut labels = daemon.cluster.node_labels.subscribe();
    if labels.borrow().is_none() && !config.node_selectors.is_empty() {
        daemon.cluster.configure(&config);
        let _ = timeout(LABELS_TIMEOUT, labels.wait_for(Option::is_some)).await;
    }
    config.select(labels.borrow().as_ref()).unwrap_or(config)
}
