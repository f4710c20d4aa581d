//! This module keeps the record of which devices pods hold.
//!
//! The front ends report what they grant. The kubelet has no call that announces a release, so the
//! tracker polls PodResources and reads the kubelet's checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use devplug_inventory::{ClaimedOptions, HeldSlot, Holds, KubeletRecords};
use devplug_sdk::ResourceName;
use devplug_sysfs::FileId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::warn;

use crate::checkpoint::{Checkpoint, Recorded};
use crate::election::served_by_other_instances;
use crate::layout::Layout;
use crate::pod_resources::PodResourcesClient;
use crate::poll_time::next_poll;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Polls are this far apart once nothing has happened for this long.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(15);
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(50);
/// A restart of the kubelet does not explain this many failed polls in a row.
const FAILURES_BEFORE_WARNING: u32 = 30;
/// Another instance may take this long to restart, and its resources still count as its own.
const INSTANCE_GRACE: Duration = Duration::from_secs(60);

/// The tracker knows which devices pods may hold, through either front end.
#[derive(Debug)]
pub struct AllocationTracker {
    layout: Arc<Layout>,
    pod_resources: PodResourcesClient,
    holds: watch::Sender<Holds>,
    /// The contents of the checkpoint when it could last be read.
    recorded: watch::Sender<Arc<Recorded>>,
    /// The backends that have a device which waits for a pod to release it.
    awaiting_release: watch::Sender<BTreeSet<String>>,
    admission: Mutex<()>,
    poll_state: tokio::sync::Mutex<PollState>,
}

/// While this guard exists, nothing else grants a device or changes a device list.
///
/// Allocate keeps the guard from reading a list until it has recorded the grant. Any other owner
/// keeps pods waiting, and so may do no more than replace lists.
#[derive(Debug)]
pub struct AdmissionGuard<'a> {
    holds: &'a watch::Sender<Holds>,
    _lock: MutexGuard<'a, ()>,
}

/// The state that one poll leaves for the next.
#[derive(Debug)]
struct PollState {
    checkpoint: Checkpoint,
    /// The PodResources socket at the last poll, which tells one run of the kubelet from the next.
    kubelet: Option<FileId>,
    /// The time at which another instance last served each resource.
    of_other_instances: BTreeMap<ResourceName, Instant>,
    /// Whether the directory of the PodResources socket was missing.
    was_missing: bool,
    failures: u32,
}

impl AllocationTracker {
    /// Polls once, and then in the background. `socket_events` follows the plugin directory.
    pub(crate) async fn start(
        layout: Arc<Layout>,
        socket_events: watch::Receiver<u64>,
    ) -> Arc<Self> {
        let poll_state = PollState {
            checkpoint: Checkpoint::new(&layout.plugin_dir),
            kubelet: None,
            of_other_instances: BTreeMap::new(),
            was_missing: false,
            failures: 0,
        };
        let tracker = Arc::new(Self {
            pod_resources: PodResourcesClient::new(layout.pod_resources_socket()),
            holds: watch::Sender::default(),
            recorded: watch::Sender::default(),
            awaiting_release: watch::Sender::default(),
            admission: Mutex::default(),
            poll_state: poll_state.into(),
            layout,
        });
        tracker.poll(true, POLL_INTERVAL).await;
        tokio::spawn(Arc::clone(&tracker).keep_polling(socket_events));
        tracker
    }

    /// Subscribes to what pods may hold. Allocate waits for as long as the value is borrowed.
    pub fn holds(&self) -> watch::Receiver<Holds> {
        self.holds.subscribe()
    }

    /// Returns the client whose answers the polls keep up to date.
    pub fn pod_resources(&self) -> &PodResourcesClient {
        &self.pod_resources
    }

    /// Returns the contents of the checkpoint when it could last be read.
    pub fn recorded(&self) -> Arc<Recorded> {
        Arc::clone(&self.recorded.borrow())
    }

    /// Locks admission, so that a grant and a change of the device lists never overlap.
    pub fn lock_admission(&self) -> AdmissionGuard<'_> {
        let lock = self.admission.lock().unwrap_or_else(PoisonError::into_inner);
        AdmissionGuard { holds: &self.holds, _lock: lock }
    }

    /// Replaces the set of slots that DRA claims hold.
    pub fn set_claimed(&self, claimed: BTreeSet<HeldSlot>, options: ClaimedOptions) {
        self.holds.send_if_modified(|holds| holds.set_claimed(claimed, options));
    }

    /// Records whether a release would change the lists of `backend`. While one would, polls stay
    /// frequent.
    pub fn set_awaiting_release(&self, backend: &str, is_awaiting: bool) {
        self.awaiting_release.send_if_modified(|backends| match is_awaiting {
            true => backends.insert(backend.to_owned()),
            false => backends.remove(backend),
        });
    }

    /// Polls now, ahead of the schedule. Returns whether PodResources answered.
    pub async fn refresh(&self) -> bool {
        self.poll(false, POLL_INTERVAL).await
    }

    /// Learns what the previous leader has granted. The node offers no devices meanwhile, so this
    /// asks PodResources only if there is no checkpoint, and does not wait long.
    pub async fn catch_up(&self) {
        let asked = Instant::now().into_std();
        let mut state = self.poll_state.lock().await;
        let (recorded, pod_resources_unmounted) =
            (self.read_checkpoint(&mut state).await, state.was_missing);
        drop(state);
        if recorded.is_none() {
            self.poll(true, CATCH_UP_TIMEOUT).await;
            return;
        }
        let evidence =
            KubeletRecords { running: None, recorded, restarted: true, pod_resources_unmounted };
        self.holds.send_if_modified(|holds| holds.observe(&evidence, asked));
    }

    async fn keep_polling(self: Arc<Self>, mut socket_events: watch::Receiver<u64>) {
        let (mut holds, mut awaiting_release) = (self.holds(), self.awaiting_release.subscribe());
        let (mut known_events, mut last_activity) = (0, Instant::now());
        loop {
            self.pod_resources.fresh_allocatable().await;
            let due = Instant::now() + POLL_INTERVAL;
            // Another plugin, a new kubelet and a handover all show as a socket first.
            let activity = async {
                tokio::select! {
                    Ok(count) = socket_events.wait_for(|count| *count != known_events) => known_events = *count,
                    _ = holds.changed() => {}
                    _ = awaiting_release.wait_for(|backends| !backends.is_empty()) => {}
                }
            };
            let is_idle = last_activity.elapsed() >= IDLE_POLL_INTERVAL;
            let limit = if is_idle { next_poll(Instant::now(), IDLE_POLL_INTERVAL) } else { due };
            if timeout_at(limit, activity).await.is_ok() {
                last_activity = Instant::now();
                sleep_until(due).await;
            }
            self.refresh().await;
        }
    }

    /// Reads PodResources and the checkpoint, and updates the holds. If `others_may_have_granted`,
    /// the checkpoint is the only record of another daemon's grants. Returns whether PodResources
    /// answered.
    async fn poll(&self, others_may_have_granted: bool, limit: Duration) -> bool {
        let (asked, socket) = (Instant::now().into_std(), self.layout.pod_resources_socket());
        let kubelet = FileId::of(&socket);
        let answer = timeout(limit, self.pod_resources.list()).await;
        let answer = answer.unwrap_or_else(|_| Err("no answer".to_owned()));
        let mut state = self.poll_state.lock().await;
        let is_missing = !socket.parent().is_some_and(|dir| dir.exists());
        state.log_failures(socket.to_str(), is_missing, answer.as_ref().err());
        let evidence = KubeletRecords {
            // If the kubelet restarted meanwhile, nobody knows which of the two answered.
            running: answer.ok().filter(|_| FileId::of(&socket) == kubelet),
            recorded: self.read_checkpoint(&mut state).await,
            restarted: std::mem::replace(&mut state.kubelet, kubelet) != kubelet
                || others_may_have_granted,
            pod_resources_unmounted: is_missing,
        };
        let is_any_held = [&evidence.running, &evidence.recorded]
            .into_iter()
            .flatten()
            .any(|all| !all.is_empty());
        let names = is_any_held.then(|| state.of_other_instances(&self.layout));
        self.holds.send_if_modified(|holds| {
            holds.observe(&evidence, asked)
                | names.is_some_and(|names| holds.set_other_instances(names))
        });
        evidence.running.is_some()
    }

    async fn read_checkpoint(&self, state: &mut PollState) -> Option<BTreeSet<HeldSlot>> {
        let recorded = state.checkpoint.recorded().await?;
        self.recorded.send_replace(Arc::clone(&recorded));
        Some(recorded.keys().cloned().collect())
    }
}

impl AdmissionGuard<'_> {
    /// Records that Allocate grants these slots.
    pub fn record_grant(&self, slots: impl Iterator<Item = HeldSlot>) {
        let now = Instant::now().into_std();
        self.holds.send_modify(|holds| slots.for_each(|held| holds.grant(held, now)));
    }

    /// Returns whether a slot is held that was not in `earlier`. Lists that were computed from
    /// `earlier` could offer its device a second time.
    pub fn has_grants_since(&self, earlier: &Holds) -> bool {
        !self.holds.borrow().is_within(earlier)
    }
}

impl PollState {
    fn of_other_instances(&mut self, layout: &Layout) -> BTreeSet<ResourceName> {
        let served = served_by_other_instances(layout);
        self.of_other_instances.retain(|_, last_served| last_served.elapsed() < INSTANCE_GRACE);
        self.of_other_instances.extend(served.into_iter().map(|name| (name, Instant::now())));
        self.of_other_instances.keys().cloned().collect()
    }

    fn log_failures(&mut self, socket: Option<&str>, is_missing: bool, cause: Option<&String>) {
        self.failures =
            if cause.is_some() && !is_missing { self.failures.saturating_add(1) } else { 0 };
        if is_missing && !self.was_missing {
            warn!(
                socket,
                "PodResources is missing: every granted ID stays listed, and a held device that moves can be granted twice"
            );
        } else if self.failures == FAILURES_BEFORE_WARNING {
            warn!(
                socket,
                cause, "PodResources does not answer: every granted device counts as held"
            );
        }
        self.was_missing = is_missing;
    }
}
