//! The scanner makes one scan: it asks the worker for its devices, gives each to an entry of the
//! config, and asks the worker what their containers need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_config::BackendConfig;
use devplug_health::HealthDamper;
use devplug_hotplug::Batch;
use devplug_inventory::{DeviceAssignment, Holds, Offers, ResourceKey};
use devplug_node::{PreparationRequest, StatePaths};
use devplug_sdk::wire::ScanReply;
use devplug_sdk::{DeviceId, Error, ExtendedEditsRequest, Fault, Labels, Notes, ScanRequest};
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
    last: Option<LastScan>,
}

/// The next scan builds on this.
struct LastScan {
    offers: Arc<Offers>,
    inputs: Inputs,
    /// The requests for edits that followed the scan, unless it read only the changes.
    requests: Option<Vec<ExtendedEditsRequest>>,
}

/// Everything besides the backend's answer that a scan's offers depend on.
struct Inputs {
    config: Arc<BackendConfig>,
    holds: Holds,
    served: BTreeSet<ResourceKey>,
    notes: Notes,
    obstacles: BTreeMap<usize, String>,
}

impl Scanner {
    /// Creates a scanner for a command, which knows no holds and writes no state.
    pub(crate) fn offline(config: Arc<BackendConfig>, settings: &Settings) -> Self {
        let supervisor = Supervisor::new(settings.launch(&config));
        let (holds, leadership) = (watch::channel(Holds::default()).1, watch::channel(false).1);
        Self::new(config, settings, supervisor, holds, leadership)
    }

    pub(super) fn new(
        config: Arc<BackendConfig>,
        settings: &Settings,
        supervisor: Supervisor,
        holds: watch::Receiver<Holds>,
        leadership: watch::Receiver<bool>,
    ) -> Self {
        Self {
            supervisor,
            state: BackendState::new(StatePaths::new(&settings.layout, &config.name)),
            config,
            recheck: None,
            leadership,
            holds,
            damper: HealthDamper::default(),
            entry_paths: EntryPaths::new(settings),
            labeller: Labeller::default(),
            last: None,
        }
    }

    /// Scans once. If nothing has changed, the result is the same `Arc` as last time.
    pub(crate) async fn scan(&mut self, batch: Batch) -> Result<Arc<Offers>, Outage> {
        let last = self.last.as_ref().map(|last| Arc::downgrade(&last.offers));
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

    /// Returns whether the last scan read all devices, and not only the changes.
    pub(super) fn has_read_all(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.requests.is_some())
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
        let (mut last, mut events) = (self.last.take(), events);
        loop {
            let (notes, faults) = (self.state.notes.clone(), self.state.faults.open());
            let request = ScanRequest {
                events: std::mem::take(&mut events),
                full: overflowed,
                faults,
                notes,
            };
            // With no last scan the backend must report all devices, so this repeats once at most.
            if let Some(offers) = self.try_scan(request, last.take()).await? {
                return Ok(offers);
            }
        }
    }

    /// Returns `None` if the backend has reported changes that do not fit the `last` scan.
    async fn try_scan(
        &mut self,
        request: ScanRequest,
        last: Option<LastScan>,
    ) -> Result<Option<Arc<Offers>>, Outage> {
        let inputs = self.inputs();
        let last = last.filter(|last| last.inputs.is_same_but_for_holds(&inputs));
        let base = last.as_ref().filter(|_| !request.full);
        let needed = base.map(|last| self.needed_devices(last, &inputs.holds));
        let is_steady = self.damper.unsteady().is_empty() && self.state.faults.is_empty();
        let same = last.as_ref().filter(|last| is_steady && last.inputs.holds == inputs.holds);
        let last_requests = same.and_then(|last| last.requests.as_deref());
        let Some(ScanReply { mut snapshot, removed, .. }) =
            self.supervisor.rescan(request, needed.clone(), last_requests).await?
        else {
            let Some(last) = last else { return Ok(None) };
            return Ok(Some(self.remember(last, inputs.notes).await));
        };
        let (now, config) = (Instant::now().into_std(), Arc::clone(&self.config));
        // Faults come second, because they count at once and must not be damped.
        let damped =
            self.damper.apply(&mut snapshot.devices, removed.as_deref(), config.damping, now);
        let end_of_recovery_delay = self.state.faults.apply(&mut snapshot, config.hold_down, now);
        self.recheck = damped.into_iter().chain(end_of_recovery_delay).min().map(Instant::from_std);

        // Changes are complete only for the holds that were known when they were asked for.
        let inputs = if removed.is_some() { inputs } else { self.inputs() };
        let (entries, devices, Inputs { holds, served, .. }) =
            (&config.entries, snapshot.devices, &inputs);
        let assignment = match last.as_ref().zip(removed.as_deref()) {
            None => Some(DeviceAssignment::new(entries, devices, holds, served)),
            Some((LastScan { offers, .. }, removed)) => {
                let reported =
                    BTreeSet::from_iter(devices.iter().map(|one| &one.id).chain(removed));
                let is_complete =
                    needed.iter().flatten().all(|id| reported.contains(id) || !offers.contains(id));
                DeviceAssignment::of_changes(entries, devices, holds, served, (offers, removed))
                    .filter(|_| is_complete)
            }
        };
        let Some(assignment) = assignment else {
            self.state.notes = snapshot.notes;
            return Ok(None);
        };
        let assignment = assignment.with_obstacles(inputs.obstacles.clone());
        let requests = assignment.requests();
        let answers = self.supervisor.edits(&requests).await?;
        let offers = assignment.complete(answers).into();
        let scan = LastScan { offers, inputs, requests: removed.is_none().then_some(requests) };
        Ok(Some(self.remember(scan, snapshot.notes).await))
    }

    /// Returns the devices whose outcome may change even if their hardware does not.
    fn needed_devices(&self, last: &LastScan, holds: &Holds) -> Vec<DeviceId> {
        let mut needed = last.offers.affected_by(&last.inputs.holds, holds);
        needed.extend_from_slice(self.damper.unsteady());
        needed.extend(self.state.faults.active().map(|active| active.fault.device));
        needed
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

    /// `offers` must be those of the last scan.
    pub(super) async fn prepare(
        &mut self,
        offers: &Offers,
        preparation: PreparationRequest,
    ) -> Result<(), Outage> {
        // No event tells the backend what a preparation has changed.
        self.last = None;
        preparer::prepare(&mut self.supervisor, (&self.config.entries, offers), preparation).await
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
    async fn remember(&mut self, mut scan: LastScan, notes: Notes) -> Arc<Offers> {
        self.state.update(notes, &scan.offers.served, self.config.forget_after).await;
        // What this scan itself has changed must not count as a change at the next scan.
        scan.inputs.notes.clone_from(&self.state.notes);
        if scan.inputs.holds.iter().next().is_none() {
            scan.inputs.served = self.state.served();
        }
        Arc::clone(&self.last.insert(scan).offers)
    }
}

impl Inputs {
    fn is_same_but_for_holds(&self, other: &Self) -> bool {
        let Self { config, holds: _, served, notes, obstacles } = other;
        (Arc::ptr_eq(&self.config, config) || self.config == *config)
            && (&self.served, &self.notes, &self.obstacles) == (served, notes, obstacles)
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
