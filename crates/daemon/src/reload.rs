//! Applies each new config to the running daemon.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use devplug_config::{Config, Descriptions, Diagnostic, History};
use devplug_hotplug::Hotplug;
use devplug_inventory::Holds;
use devplug_node::state::RETRY_INTERVAL;
use devplug_node::{State, StatePaths, Stored};
use devplug_status::ConfigView;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, sleep_until};
use tracing::{error, info};

use crate::config_watcher::ConfigWatcher;
use crate::daemon::Daemon;
use crate::pipeline::PipelineManager;
use crate::settings::Settings;

/// No backend's name has a dot.
const FILE: &str = "config.history";

/// What the daemon that serves leaves for the next.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    configs: Vec<String>,
    /// Set while a library has yet to accept the first of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_good: Option<String>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
    const NAME: &str = "the history of configs";
}

impl Saved {
    fn last_good(&self) -> Option<&String> {
        self.last_good.as_ref().or(self.configs.first())
    }
}

/// The config that a daemon starts with.
pub(crate) struct FirstConfig {
    pub(crate) config: Config,
    /// Why the file is refused, if this is the last good config instead.
    refused: Option<Vec<Diagnostic>>,
    state: State<Saved>,
}

impl FirstConfig {
    /// `None` if the file is refused and no earlier config was saved. Exiting would cost the node's
    /// pods their devices.
    pub(crate) async fn choose(
        loaded: Result<Config, Vec<Diagnostic>>,
        settings: &Settings,
    ) -> Option<Self> {
        let mut state = State::<Saved>::new(StatePaths::new(&settings.layout, FILE));
        state.read().await;
        let (config, refused) = match loaded {
            Ok(config) => (config, None),
            Err(errors) => (settings.config.parse(state.get().last_good()?).ok()?, Some(errors)),
        };
        Some(Self { config, refused, state })
    }
}

pub(crate) struct Reloader {
    daemon: Arc<Daemon>,
    history: History,
    state: State<Saved>,
    /// The latest config that was valid, in the eyes of its libraries too.
    last_good: Option<String>,
    /// No other config has been put in force since the start.
    is_first: bool,
    watcher: ConfigWatcher,
    pipelines: PipelineManager,
    descriptions: watch::Receiver<Descriptions>,
    holds: watch::Receiver<Holds>,
    leadership: watch::Receiver<bool>,
    /// Whether to log a reload that changes nothing, as after SIGHUP or a bad file.
    owes_answer: bool,
}

impl Reloader {
    pub(crate) fn start(
        FirstConfig { config, refused, state }: FirstConfig,
        hotplug: Hotplug,
        daemon: &Arc<Daemon>,
    ) -> io::Result<Self> {
        let (announcer, descriptions) = watch::channel(Descriptions::new());
        let mut reloader = Self {
            last_good: state.get().last_good().cloned(),
            is_first: true,
            state,
            daemon: Arc::clone(daemon),
            descriptions,
            history: History::new(config),
            watcher: ConfigWatcher::start(daemon.settings.config.clone())?,
            pipelines: PipelineManager::new(hotplug, Arc::clone(daemon), announcer),
            holds: daemon.node.allocations.holds(),
            leadership: daemon.node.election.leadership(),
            owes_answer: false,
        };
        refused.into_iter().for_each(|errors| reloader.report_fallback(errors));
        Ok(reloader)
    }

    /// Answers each of `takeovers` once the pipelines know what the last daemon to serve had in its
    /// config. Returns only if a pipeline ends.
    pub(crate) async fn run(
        mut self,
        mut hangups: Signal,
        mut takeovers: mpsc::Receiver<oneshot::Sender<()>>,
    ) -> io::Error {
        self.adopt();
        let mut takeover: Option<oneshot::Sender<()>> = None;
        let mut applied: Vec<String> = Vec::new();
        loop {
            // Allocate waits for whoever borrows the holds, so they are copied.
            let holds = self.holds.borrow_and_update().clone();
            let next = self.history.prune(&holds, Instant::now());
            let texts = self.history.texts();
            if texts != applied {
                self.pipelines.apply(self.history.backends());
                self.daemon.front_ends.configure(self.history.current());
                let is_fallback = self.daemon.config.borrow().is_fallback;
                self.daemon.node.election.set_config(&self.history.current().text, is_fallback);
                applied = texts;
            }
            if let Some(takeover) = takeover.take() {
                let _ = takeover.send(());
            }
            let current = self.history.current();
            if current.backends.iter().all(|one| one.description.is_some() && one.refusal.is_none())
            {
                self.last_good = Some(current.text.clone());
            }
            let is_leader = *self.leadership.borrow_and_update();
            if is_leader {
                let last_good = self.last_good.clone().filter(|text| *text != current.text);
                self.state.set(Saved { configs: applied.clone(), last_good }).await;
            }
            tokio::select! {
                Some(loaded) = self.watcher.next() => {
                    if self.take(loaded) {
                        applied.clear();
                    }
                }
                Some(()) = hangups.recv() => {
                    self.owes_answer = true;
                    self.watcher.reload();
                }
                Some(done) = takeovers.recv() => {
                    self.state.read().await;
                    self.adopt();
                    takeover = Some(done);
                }
                () = sleep(RETRY_INTERVAL), if is_leader && !self.state.is_saved() => {
                    if self.state.is_unread() && self.state.read().await {
                        self.adopt();
                    }
                }
                Ok(()) = self.descriptions.changed() => {
                    self.describe();
                    applied.clear();
                }
                Ok(()) = self.holds.changed() => {}
                Ok(()) = self.leadership.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => {}
                panic = self.pipelines.failure() => {
                    return panic.map_or_else(|| io::Error::other("a backend's pipeline ended"), io::Error::from);
                }
            }
        }
    }

    fn adopt(&mut self) {
        self.history.adopt(&self.state.get().configs, &self.descriptions.borrow(), Instant::now());
    }

    fn report_fallback(&mut self, errors: Vec<Diagnostic>) {
        error!("the config is refused; starting with the last good one");
        (self.is_first, self.owes_answer) = (false, true);
        let view = self.daemon.settings.config.view(self.history.current());
        let refused = Some((errors, Instant::now()));
        self.daemon.config.send_replace(ConfigView { refused, is_fallback: true, ..view }.into());
    }

    /// The last good config, if it is another than the first and the libraries accept it.
    fn fallback(&self) -> Option<Config> {
        let text = self
            .last_good
            .as_ref()
            .filter(|text| self.is_first && **text != self.history.current().text)?;
        let mut config = self.daemon.settings.config.parse(text).ok()?;
        config.describe(&self.descriptions.borrow()).is_empty().then_some(config)
    }

    /// Takes in what a library has said of itself.
    fn describe(&mut self) {
        let lines = |config: &Config| Vec::from_iter(config.warnings.iter().map(|w| w.line));
        let warned = lines(self.history.current());
        let errors = self.history.describe(&self.descriptions.borrow());
        let warnings = self.history.current().warnings.iter().filter(|w| !warned.contains(&w.line));
        errors.iter().chain(warnings).for_each(|problem| self.daemon.settings.log.report(problem));
        if !errors.is_empty()
            && let Some(config) = self.fallback()
        {
            self.history.replace(config, Instant::now());
            return self.report_fallback(errors);
        }
        self.daemon.config.send_modify(|view| {
            let ConfigView { since, refused, is_fallback, .. } = ConfigView::clone(view);
            let new = self.daemon.settings.config.view(self.history.current());
            *view = ConfigView { since, refused, is_fallback, ..new }.into();
        });
        // A file that the last library refused may suit this one.
        if self.owes_answer {
            self.watcher.reload();
        }
    }

    /// Returns whether that ended a fallback.
    fn take(&mut self, loaded: Result<Config, Vec<Diagnostic>>) -> bool {
        let was_fallback = self.daemon.config.borrow().is_fallback;
        let loaded = loaded.and_then(|mut config| {
            let is_new = config.text != self.history.current().text;
            let errors = config.describe(&self.descriptions.borrow());
            if is_new && !errors.is_empty() { Err(errors) } else { Ok(config) }
        });
        let owes_answer = std::mem::replace(&mut self.owes_answer, loaded.is_err());
        match loaded {
            Ok(config) if config.text == self.history.current().text => {
                if owes_answer {
                    info!("the config is unchanged");
                    self.daemon.config.send_modify(|view| {
                        let view = Arc::make_mut(view);
                        (view.refused, view.is_fallback) = (None, false);
                    });
                }
            }
            Ok(config) => {
                config.warnings.iter().for_each(|warning| self.daemon.settings.log.report(warning));
                info!("the config is reloaded");
                self.daemon.counters.count_reload(true);
                self.daemon.config.send_replace(self.daemon.settings.config.view(&config).into());
                self.history.replace(config, Instant::now());
                self.is_first = false;
            }
            Err(errors) => {
                errors.iter().for_each(|error| self.daemon.settings.log.report(error));
                error!("the config is refused; the last good one stays in force");
                self.daemon.counters.count_reload(false);
                let refused = Some((errors, Instant::now()));
                self.daemon.config.send_modify(|view| Arc::make_mut(view).refused = refused);
            }
        }
        was_fallback && !self.daemon.config.borrow().is_fallback
    }
}
