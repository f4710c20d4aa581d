//! Applies each new config to the running daemon.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use devplug_hotplug::Hotplug;
use devplug_inventory::Holds;
use devplug_kubelet::{Access, State};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::sleep_until;
use tracing::{error, info};

use crate::cli::Common;
use crate::config::{self, Config, Descriptions, Diagnostic, History, Watcher};
use crate::daemon::Daemon;
use crate::inspect::ConfigView;
use crate::pipeline::Fleet;

/// No backend's name has a dot.
const FILE: &str = "config.history";

/// What the daemon that serves leaves for the next.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    configs: Vec<String>,
}

/// The config of the last daemon that served.
pub fn last_good(common: &Common) -> Option<Config> {
    let state = State::<Saved>::open(common.state_file(FILE), Access::Read);
    let config = config::parse(state.get().configs.first()?, "".as_ref()).ok()?;
    error!("the config is refused; starting with the last good one");
    Some(config)
}

pub struct Reloader<'a> {
    common: &'a Common,
    daemon: Arc<Daemon>,
    history: History,
    watcher: Watcher,
    fleet: Fleet<'a>,
    descriptions: watch::Receiver<Descriptions>,
    holds: watch::Receiver<Holds>,
    serving: watch::Receiver<bool>,
    /// Whether to log a reload that changes nothing, as after SIGHUP or a bad file.
    owes_answer: bool,
}

impl<'a> Reloader<'a> {
    pub fn start(
        common: &'a Common,
        config: Config,
        hotplug: Hotplug,
        daemon: &Arc<Daemon>,
    ) -> io::Result<Self> {
        let (announcer, descriptions) = watch::channel(Descriptions::new());
        Ok(Self {
            common,
            daemon: Arc::clone(daemon),
            descriptions,
            history: History::new(config),
            watcher: Watcher::start(common.source())?,
            fleet: Fleet::new(common, hotplug, Arc::clone(daemon), announcer),
            holds: daemon.kubelet.holds(),
            serving: daemon.kubelet.serving(),
            owes_answer: false,
        })
    }

    /// Answers each of `turns` once the pipelines know what the last daemon to serve had in its
    /// config. Returns only if a pipeline ends.
    pub async fn run(
        mut self,
        mut hangups: Signal,
        mut turns: mpsc::Receiver<oneshot::Sender<()>>,
    ) -> io::Error {
        let mut state = self.adopt();
        let mut turn: Option<oneshot::Sender<()>> = None;
        let mut applied: Vec<String> = Vec::new();
        loop {
            let next = self.history.prune(&self.holds.borrow_and_update(), Instant::now());
            let texts = self.history.texts();
            if texts != applied {
                self.fleet.apply(self.history.backends());
                self.daemon.dra.configure(self.history.current());
                self.daemon.kubelet.set_config(&self.history.current().text);
                applied = texts;
            }
            if let Some(turn) = turn.take() {
                let _ = turn.send(());
            }
            if *self.serving.borrow_and_update() {
                state.set(Saved { configs: applied.clone() }).await;
            }
            tokio::select! {
                Some(loaded) = self.watcher.next() => self.take(loaded),
                Some(()) = hangups.recv() => {
                    self.owes_answer = true;
                    self.watcher.reload();
                }
                Some(done) = turns.recv() => (state, turn) = (self.adopt(), Some(done)),
                Ok(()) = self.descriptions.changed() => {
                    self.describe();
                    applied.clear();
                }
                Ok(()) = self.holds.changed() => {}
                Ok(()) = self.serving.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now).into()), if next.is_some() => {}
                panic = self.fleet.failure() => {
                    return panic.map_or_else(|| io::Error::other("a backend's pipeline ended"), io::Error::from);
                }
            }
        }
    }

    fn adopt(&mut self) -> State<Saved> {
        let state = State::<Saved>::open(self.common.state_file(FILE), Access::Write);
        self.history.adopt(&state.get().configs, &self.descriptions.borrow(), Instant::now());
        state
    }

    /// Takes in what a library has said of itself.
    fn describe(&mut self) {
        let lines = |config: &Config| Vec::from_iter(config.warnings.iter().map(|w| w.line));
        let warned = lines(self.history.current());
        let errors = self.history.describe(&self.descriptions.borrow());
        let warnings = self.history.current().warnings.iter().filter(|w| !warned.contains(&w.line));
        errors.iter().chain(warnings).for_each(|problem| problem.report(self.common.log_format));
        self.daemon.config.send_modify(|view| {
            let ConfigView { since, refused, .. } = ConfigView::clone(view);
            let new = ConfigView::new(self.history.current(), self.common);
            *view = ConfigView { since, refused, ..new }.into();
        });
        // A file that the last library refused may suit this one.
        if self.owes_answer {
            self.watcher.reload();
        }
    }

    fn take(&mut self, loaded: Result<Config, Vec<Diagnostic>>) {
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
                    self.daemon.config.send_modify(|view| Arc::make_mut(view).refused = None);
                }
            }
            Ok(config) => {
                config.warnings.iter().for_each(|warning| warning.report(self.common.log_format));
                info!("the config is reloaded");
                self.daemon.meters.count_reload(true);
                self.daemon.config.send_replace(ConfigView::new(&config, self.common).into());
                self.history.replace(config, Instant::now());
            }
            Err(errors) => {
                errors.iter().for_each(|error| error.report(self.common.log_format));
                error!("the config is refused; the last good one stays in force");
                self.daemon.meters.count_reload(false);
                let refused = Some((errors, Instant::now()));
                self.daemon.config.send_modify(|view| Arc::make_mut(view).refused = refused);
            }
        }
    }
}
