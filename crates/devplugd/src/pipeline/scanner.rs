//! Scans one backend whenever something may have changed.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_hotplug::{Batch, Subscription};
use devplug_inventory::{Damper, Holds, Offers, Outlet, Plan};
use devplug_kubelet::Preparation;
use devplug_kubelet::state::RETRY_INTERVAL;
use devplug_sdk::{DeviceId, EditsRequest, Error, Fault, Notes, ScanRequest};
use devplug_worker::{Outage, Supervisor, TRIM_AFTER, trim_heap};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::memory::Memory;
use super::{Configs, Report, preparer};
use crate::cli::Common;
use crate::config::{BackendConfig, Descriptions};
use crate::metrics::BackendMeters;

const WAIT_FOR_POLL: Duration = Duration::from_millis(250);
/// The same while the paths exist, which is all the time that a node is idle.
const LET_GO_POLL: Duration = Duration::from_secs(1);

/// With more devices, even a scan that finds nothing new leaves much free memory behind.
const WORTH_A_TRIM: usize = 250;

/// A running scanner's ties to the rest of the daemon.
pub(super) struct Wiring {
    pub(super) configs: Configs,
    pub(super) mailbox: Arc<Subscription>,
    pub(super) preparations: mpsc::Receiver<Preparation>,
    pub(super) descriptions: watch::Sender<Descriptions>,
    pub(super) reports: watch::Sender<Report>,
    pub(super) pardons: mpsc::Receiver<Pardon>,
    pub(super) meters: BackendMeters,
}

/// Asks for the faults of some devices to be forgotten. A scan follows.
#[derive(Debug)]
pub struct Pardon {
    pub devices: Vec<DeviceId>,
    /// Takes the faults, and the moment from which scans are without them.
    pub done: oneshot::Sender<(Vec<Fault>, Instant)>,
}

pub struct Scanner {
    common: Common,
    config: Arc<BackendConfig>,
    supervisor: Supervisor,
    /// What the last scan gave to each entry.
    taken: Vec<EditsRequest>,
    damper: Damper,
    /// When time alone will change a device's health.
    recheck: Option<Instant>,
    memory: Memory,
    /// Only the daemon that serves may write the state.
    serving: watch::Receiver<bool>,
    holds: watch::Receiver<Holds>,
    /// The last offers, with all but the backend's word that they came from.
    last: Option<(Arc<Offers>, Inputs)>,
}

#[derive(PartialEq)]
struct Inputs {
    config: Arc<BackendConfig>,
    holds: Holds,
    served: BTreeSet<Outlet>,
    notes: Notes,
}

impl Scanner {
    pub fn new(
        config: &BackendConfig,
        common: &Common,
        holds: watch::Receiver<Holds>,
        serving: watch::Receiver<bool>,
    ) -> Self {
        Self {
            config: Arc::new(config.clone()),
            common: common.clone(),
            supervisor: Supervisor::new(common.launch(config)),
            taken: Vec::new(),
            damper: Damper::default(),
            recheck: None,
            memory: Memory::new(common.state_paths(&config.name)),
            serving,
            holds,
            last: None,
        }
    }

    /// Scans, and asks for the edits of all that an entry takes. If nothing has changed, it returns
    /// the last offers themselves.
    pub async fn scan(
        &mut self,
        Batch { events, overflowed }: Batch,
    ) -> Result<Arc<Offers>, Outage> {
        check_paths(&self.config).await?;
        if let Some(refusal) = &self.config.refusal {
            return Err(Error::failed(refusal).into());
        }
        self.take_turn().await;
        let (notes, faults) = (self.memory.notes.clone(), self.memory.faults.open());
        let request = ScanRequest { events, full: overflowed, faults, notes };
        let is_steady = self.damper.is_steady() && self.memory.faults.is_empty();
        let last = self.last.take().filter(|(_, inputs)| is_steady && *inputs == self.inputs());
        let mut snapshot = match last {
            None => self.supervisor.scan(request).await?,
            Some((offers, inputs)) => match self.supervisor.rescan(request, &self.taken).await? {
                Some(snapshot) => snapshot,
                None => return Ok(self.keep(offers, inputs.notes.clone(), inputs).await),
            },
        };
        let now = Instant::now().into_std();
        // In this order, since a fault counts at once.
        let damped = self.damper.apply(&mut snapshot.devices, self.config.damping, now);
        let held_down = self.memory.faults.apply(&mut snapshot, self.config.hold_down, now);
        self.recheck = damped.into_iter().chain(held_down).min().map(Instant::from_std);

        let inputs = self.inputs();
        let plan = Plan::new(&self.config.entries, snapshot.devices, &inputs.holds, &inputs.served);
        let mut answers = Vec::new();
        self.taken = plan.requests();
        for request in &self.taken {
            answers.push(self.supervisor.edits(request.clone()).await?);
        }
        let offers = plan.complete(answers).into();
        Ok(self.keep(offers, snapshot.notes, inputs).await)
    }

    fn inputs(&self) -> Inputs {
        Inputs {
            config: Arc::clone(&self.config),
            holds: self.holds.borrow().clone(),
            served: self.memory.served(),
            notes: self.memory.notes.clone(),
        }
    }

    async fn keep(&mut self, offers: Arc<Offers>, notes: Notes, mut inputs: Inputs) -> Arc<Offers> {
        self.memory.update(notes, &offers.served, self.config.forget_after).await;
        // What the scan itself has just changed is no news to the next.
        inputs.notes.clone_from(&self.memory.notes);
        if inputs.holds.iter().next().is_none() {
            inputs.served = self.memory.served();
        }
        self.last = Some((Arc::clone(&offers), inputs));
        offers
    }

    /// Never returns.
    pub(super) async fn run(mut self, mut wiring: Wiring) {
        loop {
            let followed = wiring.configs.clone();
            let Err(outage) = tokio::select! {
                outage = self.follow(&mut wiring) => outage,
                outage = until_a_path_goes(followed) => outage,
            };
            self.supervisor.stop();
            self.report(&outage, &wiring);
            self.take_turn().await;
            self.memory.save().await;
            let is_awaiting = check_paths(&self.config).await.is_err();
            tokio::select! {
                Ok(()) = wiring.configs.changed() => {}
                _ = preparer::refuse(&mut wiring.preparations, &outage) => {}
                Some(pardon) = wiring.pardons.recv() => self.forgive(pardon).await,
                () = sleep(WAIT_FOR_POLL), if is_awaiting => {}
                () = self.supervisor.back_off(), if !is_awaiting => {}
            }
        }
    }

    /// Follows whose turn it is. Returns whether another daemon has left state that calls for a scan.
    async fn take_turn(&mut self) -> bool {
        let is_serving = *self.serving.borrow_and_update();
        let is_news = self.memory.set_serving(is_serving).await;
        // The last offers may rest on a fault that is over.
        self.last.take_if(|_| is_news);
        is_news
    }

    /// Takes the latest config. For a library, that must have been read by the description that the
    /// running worker gives.
    async fn configure(&mut self, wiring: &mut Wiring) -> Result<(), Outage> {
        loop {
            self.config = Arc::clone(&wiring.configs.borrow_and_update());
            self.supervisor.configure(self.common.launch(&self.config));
            let Some(key) = self.config.library_key() else { return Ok(()) };
            check_paths(&self.config).await?;
            let description = self.supervisor.describe().await?;
            if self.config.description.as_ref() == Some(description) {
                return Ok(());
            }
            wiring.descriptions.send_modify(|all| drop(all.insert(key, Ok(description.clone()))));
            wiring.configs.changed().await.map_err(Error::failed)?;
        }
    }

    /// Scans on each prompt, until the backend is down.
    async fn follow(&mut self, wiring: &mut Wiring) -> Result<Infallible, Outage> {
        // A full scan comes on time however many events come between.
        let (mut full_scan, mut last_full) = (Instant::now(), Instant::now());
        let mut is_untidy = false;
        loop {
            self.configure(wiring).await?;
            let Wiring { configs, mailbox, preparations, reports, pardons, meters, .. } = wiring;
            let description = self.config.description.as_ref();
            mailbox.set_triggers(description.map_or(&[], |known| &known.triggers));
            let prepares = description.is_some_and(|known| known.prepares);
            let (mut batch, started) = (mailbox.take(), Instant::now());
            batch.overflowed |= started >= full_scan;
            let full = batch.overflowed;
            let offers = self.scan(batch).await?;
            meters.scans.observe(started.elapsed().as_secs_f64());
            let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
            let took_us = u64::try_from(started.elapsed().as_micros()).ok();
            debug!(backend = self.config.name, full, tasks, took_us, "scanned");
            if full {
                last_full = Instant::now();
            }
            let is_same =
                reports.borrow().offers.as_ref().is_some_and(|last| Arc::ptr_eq(last, &offers));
            is_untidy |= !is_same || offers.offered.len() > WORTH_A_TRIM;
            let is_well = offers.offered.iter().all(|offer| offer.device.health.reason().is_none());
            let BackendConfig { scan_interval, rest_interval, .. } = *self.config;
            full_scan = last_full + if is_same && is_well { rest_interval } else { scan_interval };
            reports.send_modify(|report| {
                (report.has_turn, report.prepares) = (self.memory.is_serving, prepares);
                if report.succeed(&offers, started) {
                    let devices = offers.offered.len() + offers.unoffered.len();
                    info!(backend = self.config.name, devices, "the backend is up");
                }
            });
            loop {
                self.memory.save().await;
                let stale =
                    self.holds.wait_for(|holds| offers.is_stale(&self.config.entries, holds));
                tokio::select! {
                    () = mailbox.ready() => break,
                    () = sleep_until(self.recheck.map_or(full_scan, |at| at.min(full_scan))) => break,
                    Ok(()) = configs.changed() => break full_scan = Instant::now(),
                    true = stale.map(|holds| holds.is_ok()) => break,
                    woken = self.supervisor.woken() => break woken?,
                    Some(asked) = preparations.recv() => {
                        break preparer::prepare(&mut self.supervisor, &self.taken, asked).await?;
                    }
                    Some(pardon) = pardons.recv() => break self.forgive(pardon).await,
                    Ok(()) = self.serving.changed() => {}
                    () = sleep(RETRY_INTERVAL), if self.memory.is_unread() => {}
                    () = sleep(TRIM_AFTER), if is_untidy => {
                        is_untidy = false;
                        trim_heap();
                    }
                }
                if self.take_turn().await {
                    break;
                }
                let has_turn = self.memory.is_serving;
                reports.send_if_modified(|report| {
                    std::mem::replace(&mut report.has_turn, has_turn) != has_turn
                });
            }
        }
    }

    async fn forgive(&mut self, Pardon { devices, done }: Pardon) {
        // Whoever asked has been told that the faults stay.
        if done.is_closed() {
            return;
        }
        self.take_turn().await;
        let faults = self.memory.forgive(&devices);
        self.last = None;
        for Fault { device, name, .. } in &faults {
            info!(
                backend = self.config.name,
                device = device.as_str(),
                fault = name,
                "an admin cleared a fault"
            );
        }
        self.memory.save().await;
        let _ = done.send((faults, Instant::now()));
    }

    fn report(&self, outage: &Outage, wiring: &Wiring) {
        if !outage.is_waiting() {
            wiring.meters.restarts.inc();
        }
        if wiring.reports.send_if_modified(|report| report.fail(outage)) {
            let (backend, reason) = (&self.config.name, outage.to_string());
            match outage.is_waiting() {
                true => info!(backend, reason, "the backend is waiting"),
                false => warn!(backend, reason, "the backend is down; restarting it"),
            }
        }
    }
}

async fn check_paths(config: &BackendConfig) -> Result<(), Outage> {
    for path in &config.wait_for {
        if !tokio::fs::try_exists(path).await.unwrap_or(false) {
            return Err(Error::Waiting(format!("{path} does not exist")).into());
        }
    }
    Ok(())
}

/// Whoever removes a path is waiting for the worker to let go of a driver, even in a call.
async fn until_a_path_goes(mut configs: Configs) -> Result<Infallible, Outage> {
    loop {
        if configs.wait_for(|config| !config.wait_for.is_empty()).await.is_err() {
            return std::future::pending().await;
        }
        sleep(LET_GO_POLL).await;
        let config = Arc::clone(&configs.borrow());
        check_paths(&config).await?;
    }
}
