//! The scanner makes one scan: it asks the worker for its devices, gives each to an entry of the
//! config, and asks the worker what their containers need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_config::BackendConfig;
use devplug_hotplug::Batch;
use devplug_inventory::{DeviceAssignment, HealthDamper, Holds, Offers, ResourceKey};
use devplug_node::{PreparationRequest, StatePaths};
use devplug_sdk::{Error, ExtendedEditsRequest, Fault, Labels, Notes, ScanRequest};
use devplug_status::DownReason;
use devplug_worker::{Outage, Supervisor};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::info;

use super::backend_state::BackendState;
use super::entry_paths::EntryPaths;
use super::labeller::Labeller;
use super::preparer;
use crate::backends::ClearFaultsRequest;
use crate::settings::Settings;

pub(crate) struct Scanner {
    pub(super) config: Arc<BackendConfig>,
    pub(super) supervisor: Supervisor,
    pub(super) state: BackendState,
    /// When a device's health will change even if no event comes.
    pub(super) recheck: Option<Instant>,
    /// Only the leader may write the backend's state.
    pub(super) leadership: watch::Receiver<bool>,
    pub(super) holds: watch::Receiver<Holds>,
    damper: HealthDamper,
    entry_paths: EntryPaths,
    labeller: Labeller,
    /// The devices that the last scan gave to each entry.
    assigned: Vec<ExtendedEditsRequest>,
    /// The last scan's offers, with the config, holds and saved state used to compute them.
    last: Option<(Arc<Offers>, Inputs)>,
}

/// Everything besides the backend's answer that a scan's offers depend on.
#[derive(PartialEq)]
struct Inputs {
    config: Arc<BackendConfig>,
    holds: Holds,
    served: BTreeSet<ResourceKey>,
    notes: Notes,
    obstacles: BTreeMap<usize, String>,
}

impl Scanner {
    pub(crate) fn new(
        config: Arc<BackendConfig>,
        settings: &Settings,
        holds: watch::Receiver<Holds>,
        leadership: watch::Receiver<bool>,
    ) -> Self {
        Self {
            supervisor: Supervisor::new(settings.launch(&config)),
            state: BackendState::new(StatePaths::new(&settings.layout, &config.name)),
            config,
            recheck: None,
            leadership,
            holds,
            damper: HealthDamper::default(),
            entry_paths: EntryPaths::new(settings),
            labeller: Labeller::default(),
            assigned: Vec::new(),
            last: None,
        }
    }

    /// Scans once. If nothing has changed, the result is the same `Arc` as last time.
    pub(crate) async fn scan(&mut self, batch: Batch) -> Result<Arc<Offers>, Outage> {
        let last = self.last.as_ref().map(|(offers, _)| Arc::downgrade(offers));
        let offers = self.scan_without_warnings(batch).await?;
        if last.is_none_or(|last| last.as_ptr() != Arc::as_ptr(&offers)) {
            self.entry_paths.log_warnings(&self.config, &offers);
        }
        self.labeller.update(&mut self.supervisor, &self.config, &offers).await?;
        Ok(offers)
    }

    /// Returns the labels that the backend last gave the node.
    pub(crate) fn labels(&self) -> Option<Arc<Labels>> {
        self.labeller.labels.clone()
    }

    /// Scans once, for a caller that reports the config's doubtful paths itself.
    pub(crate) async fn scan_without_warnings(
        &mut self,
        Batch { events, overflowed }: Batch,
    ) -> Result<Arc<Offers>, Outage> {
        check_preconditions(&self.config).await?;
        if let Some(refusal) = &self.config.refusal {
            return Err(Error::failed(refusal).into());
        }
        self.follow_leadership().await;
        self.entry_paths.check(&self.config).await;
        let (notes, faults) = (self.state.notes.clone(), self.state.faults.open());
        let request = ScanRequest { events, full: overflowed, faults, notes };
        let is_steady = self.damper.is_steady() && self.state.faults.is_empty();
        let last = self.last.take().filter(|(_, inputs)| is_steady && *inputs == self.inputs());
        let mut snapshot = match last {
            None => self.supervisor.scan(request).await?,
            Some((offers, inputs)) => {
                match self.supervisor.rescan(request, &self.assigned).await? {
                    Some(snapshot) => snapshot,
                    None => return Ok(self.remember(offers, inputs.notes.clone(), inputs).await),
                }
            }
        };
        let now = Instant::now().into_std();
        // Faults come second, because they count at once and must not be damped.
        let damped = self.damper.apply(&mut snapshot.devices, self.config.damping, now);
        let end_of_recovery_delay =
            self.state.faults.apply(&mut snapshot, self.config.hold_down, now);
        self.recheck = damped.into_iter().chain(end_of_recovery_delay).min().map(Instant::from_std);

        let inputs = self.inputs();
        let assignment = DeviceAssignment::new(
            &self.config.entries,
            snapshot.devices,
            &inputs.holds,
            &inputs.served,
        )
        .with_obstacles(inputs.obstacles.clone());
        let mut answers = Vec::new();
        self.assigned = assignment.requests();
        for request in &self.assigned {
            answers.push(self.supervisor.edits(request.clone()).await?);
        }
        let offers = assignment.complete(answers).into();
        Ok(self.remember(offers, snapshot.notes, inputs).await)
    }

    /// Reads the saved state when this daemon begins to lead. Returns whether another daemon has
    /// left something there that calls for a scan.
    pub(super) async fn follow_leadership(&mut self) -> bool {
        let is_leader = *self.leadership.borrow_and_update();
        let has_changed = self.state.set_leader(is_leader).await;
        // The last offers may depend on a fault that has ended.
        self.last.take_if(|_| has_changed);
        has_changed
    }

    pub(super) async fn prepare(&mut self, preparation: PreparationRequest) -> Result<(), Outage> {
        preparer::prepare(&mut self.supervisor, &self.assigned, preparation).await
    }

    pub(super) async fn clear_faults(
        &mut self,
        ClearFaultsRequest { devices, done }: ClearFaultsRequest,
    ) {
        // An admin who has given up waiting was told that the faults stay.
        if done.is_closed() {
            return;
        }
        self.follow_leadership().await;
        let faults = self.state.clear_faults(&devices);
        self.last = None;
        for Fault { device, name, .. } in &faults {
            info!(
                backend = self.config.name,
                device = device.as_str(),
                fault = name,
                "an admin cleared a fault"
            );
        }
        self.state.save().await;
        let _ = done.send((faults, Instant::now()));
    }

    fn inputs(&self) -> Inputs {
        Inputs {
            config: Arc::clone(&self.config),
            holds: self.holds.borrow().clone(),
            served: self.state.served(),
            notes: self.state.notes.clone(),
            obstacles: self.entry_paths.obstacles().clone(),
        }
    }

    /// Updates the saved state, and keeps the offers for the next scan to reuse.
    async fn remember(
        &mut self,
        offers: Arc<Offers>,
        notes: Notes,
        mut inputs: Inputs,
    ) -> Arc<Offers> {
        self.state.update(notes, &offers.served, self.config.forget_after).await;
        // What this scan itself has changed must not count as a change at the next scan.
        inputs.notes.clone_from(&self.state.notes);
        if inputs.holds.iter().next().is_none() {
            inputs.served = self.state.served();
        }
        self.last = Some((Arc::clone(&offers), inputs));
        offers
    }
}

/// Fails unless every path of `wait_for` exists, and the backend's entries are known.
pub(super) async fn check_preconditions(config: &BackendConfig) -> Result<(), Outage> {
    if config.awaits_labels {
        let reason = "its `node_selector` needs the node's labels, which are not known yet";
        return Err(Error::Waiting(reason.to_owned()).into());
    }
    for path in &config.wait_for {
        if !tokio::fs::try_exists(path).await.unwrap_or(false) {
            return Err(Error::Waiting(format!("{path} does not exist")).into());
        }
    }
    Ok(())
}

/// Describes an outage for the reports.
pub(crate) fn down_reason(outage: &Outage) -> DownReason {
    DownReason { reason: outage.to_string(), is_waiting: outage.is_waiting() }
}
