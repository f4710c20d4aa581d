//! The rest of the daemon gives the election its inputs through these types, and learns the
//! outcome.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use devplug_sdk::{ResourceName, text};
use tokio::sync::watch;

/// This handle says whether the daemon leads, and collects what the daemon has to tell its peers.
#[derive(Debug, Default)]
pub struct Election {
    pub(super) is_leader: watch::Sender<bool>,
    /// Whether this daemon has asked to lead.
    pub(super) is_ready: watch::Sender<bool>,
    /// Whether a newer daemon has asked to lead.
    pub(super) is_superseded: watch::Sender<bool>,
    /// Whether the next leader has yet to register the resources that this daemon has bridged.
    pub(super) is_handing_over: watch::Sender<bool>,
    pub(super) has_peers: watch::Sender<bool>,
    pub(super) has_had_peers: AtomicBool,
    /// This channel changes when a daemon that led at the same time as this one has stepped down.
    pub(super) overlaps: watch::Sender<()>,
    /// This channel changes when another daemon of this instance has ended.
    pub(super) departures: watch::Sender<()>,
    /// Each [`LeaderGuard`] has a receiver of this channel.
    pub(super) guards: watch::Sender<()>,
    /// The group of a peer that is in another group than this daemon.
    pub(super) other_group: watch::Sender<Option<String>>,
    pub(super) candidacy: watch::Sender<Candidacy>,
}

/// The rest of the daemon sets these inputs of the election.
#[derive(Debug, Default)]
pub(super) struct Candidacy {
    pub(super) config_digest: String,
    /// Whether the config is the last good one, because the file is refused.
    pub(super) is_config_fallback: bool,
    pub(super) has_calls_without_backends: bool,
    pub(super) awaits_devices: bool,
    pub(super) takeovers: usize,
    pub(super) reports_to_cluster: bool,
    /// The chart's group of nodes that this daemon runs for.
    pub(super) group: Option<String>,
    /// The resources that this daemon has served.
    pub(super) served: BTreeSet<ResourceName>,
}

/// The role of a daemon in the election.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The daemon is not ready, or waits for the leader to step down. It may lead all the same, if
    /// no daemon is ready.
    Pending,
    /// The daemon is ready and leads.
    Leader,
    /// A newer daemon is ready.
    Superseded,
}

/// This guard delays the handover to the next daemon until it is dropped.
#[derive(Debug)]
pub struct LeaderGuard {
    _receiver: watch::Receiver<()>,
}

impl Election {
    /// Returns whether this daemon leads. Only the leader may offer devices and write files.
    pub fn is_leader(&self) -> bool {
        *self.is_leader.borrow()
    }

    /// Subscribes to whether this daemon leads.
    pub fn leadership(&self) -> watch::Receiver<bool> {
        self.is_leader.subscribe()
    }

    /// Returns a guard, or `None` unless this daemon leads.
    pub fn guard(&self) -> Option<LeaderGuard> {
        self.is_leader().then(|| LeaderGuard { _receiver: self.guards.subscribe() })
    }

    /// Returns the role of this daemon.
    pub fn role(&self) -> Role {
        match (*self.is_superseded.borrow(), self.is_leader() && *self.is_ready.borrow()) {
            (true, _) => Role::Superseded,
            (_, true) => Role::Leader,
            _ => Role::Pending,
        }
    }

    /// Subscribes to whether the next leader still needs this daemon's bridges.
    pub fn handing_over(&self) -> watch::Receiver<bool> {
        self.is_handing_over.subscribe()
    }

    /// Tells the previous leader that its bridges are no longer needed.
    pub fn announce_takeover(&self) {
        self.candidacy.send_modify(|candidacy| candidacy.takeovers += 1);
    }

    /// Returns whether another daemon of this instance runs.
    pub fn has_peers(&self) -> bool {
        *self.has_peers.borrow()
    }

    /// Returns whether another daemon of this instance has run at any time since this one started.
    pub fn has_had_peers(&self) -> bool {
        self.has_had_peers.load(Ordering::Relaxed)
    }

    /// Returns a channel that changes when a daemon that led at the same time as this one has
    /// stepped down. That daemon may have broken this one's registrations without a sign.
    pub fn overlaps(&self) -> watch::Receiver<()> {
        self.overlaps.subscribe()
    }

    /// Returns a channel that changes when another daemon of this instance has ended.
    pub fn departures(&self) -> watch::Receiver<()> {
        self.departures.subscribe()
    }

    /// Sets a text that identifies the config in force. A daemon whose config `is_fallback` takes
    /// the lead from no other daemon, and one that `reports_to_cluster` leads even if it has no
    /// devices.
    pub fn set_config(&self, identity: &str, is_fallback: bool, reports_to_cluster: bool) {
        self.candidacy.send_modify(|candidacy| {
            candidacy.config_digest = text::digest(identity);
            candidacy.is_config_fallback = is_fallback;
            candidacy.reports_to_cluster = reports_to_cluster;
        });
    }

    /// Tells the peers this daemon's `group`. Returns a channel with a peer's group, if it differs.
    pub fn announce_group(&self, group: Option<String>) -> watch::Receiver<Option<String>> {
        self.candidacy.send_modify(|candidacy| candidacy.group = group);
        self.other_group.subscribe()
    }

    /// Records whether the kubelet has calls for this daemon that need no backend, such as
    /// unpreparing a claim. To answer those calls, a daemon whose backends are all down leads if no
    /// other daemon is ready.
    pub fn set_has_calls_without_backends(&self, has_any: bool) {
        self.candidacy.send_if_modified(|candidacy| {
            std::mem::replace(&mut candidacy.has_calls_without_backends, has_any) != has_any
        });
    }

    /// Makes this daemon lead before its backends have scanned, if no other daemon is ready, so that
    /// it can list the devices that pods held before the boot.
    pub fn await_devices(&self) {
        self.candidacy.send_modify(|candidacy| candidacy.awaits_devices = true);
    }

    /// Tells other instances that this one serves `resource`, so that they can attribute the holds
    /// on it to this instance. Returns whether this daemon serves it for the first time.
    pub fn announce_resource(&self, resource: &ResourceName) -> bool {
        self.candidacy.send_if_modified(|candidacy| candidacy.served.insert(resource.clone()))
    }
}
