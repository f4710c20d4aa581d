//! This is the loop that compares this daemon with its peers, and makes it lead or stand by.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use inotify::WatchMask;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::leadership::{Candidacy, Election};
use super::peers::{self, Announcement, Peer, PeerDirectory};
use super::rank::Rank;
use super::readiness::{ScanProgress, is_ready};
use crate::dir_watch;
use crate::front_end::FrontEnd;
use crate::layout::Layout;
use crate::offered_devices::OfferedDevices;

/// A leader that has not begun to step down after this long is frozen.
const STEP_DOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// A leader that has begun gets this long in all, because it has to wait for a busy kubelet.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(40);
/// The next leader gets this long to register the bridged resources.
const TAKEOVER_TIMEOUT: Duration = Duration::from_secs(30);
/// A release that does not announce its takeover is done after this long.
const UNANNOUNCED_TAKEOVER: Duration = Duration::from_secs(2);
/// After the peer directory is deleted, each daemon needs one of its polls to announce itself
/// again.
const REJOIN_TIME: Duration = Duration::from_millis(1500);
/// The kernel reports that a dead daemon's files are closed just before it drops their locks. So
/// each event is followed by more checks, after these delays from the last to the first.
const RECHECK_DELAYS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(10), Duration::from_millis(1)];

/// The candidate takes part in the election on behalf of this daemon.
pub struct Candidate {
    layout: Arc<Layout>,
    election: Arc<Election>,
    front_ends: Vec<Arc<dyn FrontEnd>>,
    directory: PeerDirectory,
    own: Announcement,
    /// The time at which this daemon began to wait for the leader's lock.
    waiting_since: Option<Instant>,
    /// Whether this daemon leads without the lock, because the previous leader is frozen.
    is_forced: bool,
    /// The last reason for standing by that was logged.
    logged_reason: &'static str,
    /// Whether the last write to the peer directory failed.
    is_unannounced: bool,
    /// Each peer's [`Announcement::overlaps`] at the last check.
    overlaps: BTreeMap<String, usize>,
    /// The daemon that is taking over, as it was at the handover, and when its time is up.
    successor: Option<(Peer, Instant)>,
}

impl Candidate {
    /// Creates the candidate. The peers do not see this daemon until [`run`](Self::run) is called.
    pub fn new(
        layout: Arc<Layout>,
        election: Arc<Election>,
        rank: Rank,
        front_ends: Vec<Arc<dyn FrontEnd>>,
    ) -> Self {
        Self {
            directory: PeerDirectory::new(layout.handover_dir(), rank),
            layout,
            election,
            front_ends,
            own: Announcement::default(),
            waiting_since: None,
            is_forced: false,
            logged_reason: "",
            is_unannounced: false,
            overlaps: BTreeMap::new(),
            successor: None,
        }
    }

    /// Takes part in the election, given the `progress` of each backend and the `offers` of their
    /// latest scans. `before_leading` runs each time that this daemon has won, before anything
    /// registers.
    pub async fn run(
        mut self,
        mut progress: watch::Receiver<BTreeMap<String, ScanProgress>>,
        offers: impl Fn() -> OfferedDevices,
        mut before_leading: impl AsyncFnMut(),
    ) -> Infallible {
        self.announce();
        // inotify does not report the deletion of the directory while we have files open in it.
        let mask =
            WatchMask::MODIFY | WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::DELETE;
        let mut peer_events = dir_watch::watch(
            self.layout.handover_dir(),
            |name| name.ends_with(peers::SUFFIX),
            mask,
        );
        let mut candidacy = self.election.candidacy.subscribe();
        let mut rechecks: Vec<Duration> = Vec::new();
        loop {
            // The peers are read first, so that a directory that is deleted just now does not pass
            // for an empty one.
            let peers = self.directory.peers();
            if self.directory.was_deleted() {
                self.rejoin().await;
                continue;
            }
            self.signal_changes(&peers);
            self.follow_successor(&peers);
            let was_ready = self.own.ready;
            self.update_announcement(&progress.borrow_and_update(), &peers);
            if self.own.ready && !was_ready && !peers.is_empty() {
                self.own.offers = Some(offers());
            }
            let is_announced = self.announce();
            let has_failed_backend =
                progress.borrow().values().any(|one| *one == ScanProgress::Failed);
            if !self.should_lead(&peers, is_announced, has_failed_backend) {
                self.stand_by(&peers).await;
            } else if self.may_lead(&peers, is_announced) && !self.election.is_leader() {
                let bridged = self.directory.take_bridged();
                let front_ends =
                    join_all(self.front_ends.iter().map(|one| one.take_over(&bridged)));
                tokio::join!(front_ends, before_leading());
                self.election.is_leader.send_replace(true);
                info!(daemons = peers.len() + 1, "serving");
                self.logged_reason = "";
            }

            let recheck =
                rechecks.pop().filter(|_| !peers.is_empty()).map(|delay| Instant::now() + delay);
            let give_up = self.waiting_since.map(|since| since + self.step_down_timeout(&peers));
            let next = recheck
                .into_iter()
                .chain(give_up)
                .chain(self.successor.as_ref().map(|one| one.1))
                .min();
            tokio::select! {
                Ok(()) = peer_events.changed() => rechecks = RECHECK_DELAYS.into(),
                Ok(()) = progress.changed() => {}
                Ok(()) = candidacy.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// Keeps this daemon's role until every daemon has had the time to announce itself again.
    async fn rejoin(&mut self) {
        loop {
            // Without a pause, whoever is deleting the directory would find it filled again.
            sleep(REJOIN_TIME / 3).await;
            if self.layout.plugin_dir.is_dir() {
                break;
            }
        }
        self.announce();
        sleep(REJOIN_TIME).await;
    }

    /// Signals that a peer has announced a new overlap, and that one has ended.
    fn signal_changes(&mut self, peers: &[Peer]) {
        let overlaps: BTreeMap<String, usize> =
            peers.iter().map(|peer| (peer.name.clone(), peer.announced.overlaps)).collect();
        if overlaps.iter().any(|(peer, count)| count > self.overlaps.get(peer).unwrap_or(&0)) {
            self.election.overlaps.send_replace(());
        }
        if self.overlaps.keys().any(|peer| !overlaps.contains_key(peer)) {
            self.election.departures.send_replace(());
        }
        self.overlaps = overlaps;
    }

    /// Ends a handover once the next leader has taken over, has died or has run out of time.
    fn follow_successor(&mut self, peers: &[Peer]) {
        self.successor.take_if(|(successor, deadline)| {
            let is_busy = |peer: &Peer| {
                peer.name == successor.name
                    && peer.announced.takeovers == successor.announced.takeovers
            };
            *deadline <= Instant::now() || !peers.iter().any(is_busy)
        });
        self.election.is_handing_over.send_replace(self.successor.is_some());
    }

    fn update_announcement(&mut self, progress: &BTreeMap<String, ScanProgress>, peers: &[Peer]) {
        let candidacy = self.election.candidacy.borrow();
        let scanned = progress.iter().filter(|(_, progress)| **progress == ScanProgress::Scanned);
        self.own.scanned.extend(scanned.map(|(backend, _)| backend.clone()));
        self.own.takeovers = candidacy.takeovers;
        self.own.served.clone_from(&candidacy.served);
        // The boot service has the last good config too.
        let has_better_config = |peer: &Peer| peer.is_ready() && !peer.is_boot_service();
        let defers = candidacy.is_config_fallback && peers.iter().any(has_better_config);
        self.own.ready |= is_ready(progress, peers, candidacy.reports_to_cluster) && !defers;
        if self.own.config_digest != candidacy.config_digest {
            self.own.config_digest.clone_from(&candidacy.config_digest);
            self.own.config_count += 1;
        }
        self.own.group.clone_from(&candidacy.group);
        let mut groups = peers.iter().filter_map(|peer| peer.announced.group.as_ref());
        let other = groups.find(|group| self.own.group.as_ref().is_some_and(|own| own != *group));
        self.election
            .other_group
            .send_if_modified(|known| std::mem::replace(known, other.cloned()).as_ref() != other);
        self.election.has_peers.send_replace(!peers.is_empty());
        self.election.has_had_peers.fetch_or(!peers.is_empty(), Ordering::Relaxed);
        self.election.is_ready.send_replace(self.own.ready);
        self.election
            .is_superseded
            .send_replace(peers.iter().any(|peer| peer.is_ready() && peer.is_newer));
    }

    /// Returns whether the peers can see this daemon.
    fn announce(&mut self) -> bool {
        // Only the kubelet may create the plugin directory.
        if !self.layout.plugin_dir.is_dir() {
            return false;
        }
        let result = self.directory.announce(&self.own);
        if let Err(error) = &result
            && !self.is_unannounced
        {
            warn!(dir = self.layout.handover_dir().to_str(), %error, "cannot take part in the election");
        }
        self.is_unannounced = result.is_err();
        result.is_ok()
    }

    /// Returns whether this daemon wins the election among `peers`.
    fn should_lead(
        &mut self,
        peers: &[Peer],
        is_announced: bool,
        has_failed_backend: bool,
    ) -> bool {
        let is_leader = self.election.is_leader();
        let mut ready_peers = peers.iter().filter(|peer| peer.is_ready());
        if self.own.ready {
            // A daemon that its peers cannot see must not count on them to step down.
            return !ready_peers.any(|peer| peer.is_newer || !(is_announced || is_leader));
        }
        // Claims must be unprepared and pods readmitted even while every backend is down, but that
        // is no reason to take the lead from a peer.
        let Candidacy { has_calls_without_backends, awaits_devices, .. } =
            *self.election.candidacy.borrow();
        let is_needed = awaits_devices || (has_failed_backend && has_calls_without_backends);
        ready_peers.next().is_none()
            && (is_leader || is_needed)
            && (!is_announced || self.directory.lock_leader())
    }

    fn step_down_timeout(&self, peers: &[Peer]) -> Duration {
        let has_begun = |peer: &Peer| peer.announced.successors.contains(&self.directory.name);
        if peers.iter().any(has_begun) { HANDOVER_TIMEOUT } else { STEP_DOWN_TIMEOUT }
    }

    /// Returns whether the previous leader has stepped down, or has run out of time to do so.
    fn may_lead(&mut self, peers: &[Peer], is_announced: bool) -> bool {
        if !is_announced || self.directory.lock_leader() {
            self.waiting_since = None;
            if std::mem::take(&mut self.is_forced) {
                self.election.overlaps.send_replace(());
            }
            return true;
        }
        let limit = self.step_down_timeout(peers);
        if !self.is_forced && self.waiting_since.get_or_insert_with(Instant::now).elapsed() >= limit
        {
            warn!("the previous leader does not step down; going ahead");
            (self.is_forced, self.waiting_since) = (true, None);
        }
        self.is_forced
    }

    async fn stand_by(&mut self, peers: &[Peer]) {
        (self.is_forced, self.waiting_since) = (false, None);
        let bridged =
            if self.election.is_leader() { self.step_down(peers).await } else { BTreeSet::new() };
        self.directory.unlock_leader(&bridged);
        let reason = match self.own.ready {
            true if self.is_unannounced => "another daemon serves, and cannot see us",
            true => "a newer daemon serves",
            false if !peers.iter().any(Peer::is_ready) => return,
            false if self.election.candidacy.borrow().is_config_fallback => {
                "another daemon serves until our config is mended"
            }
            false => "another daemon serves until our backends have scanned",
        };
        if std::mem::replace(&mut self.logged_reason, reason) != reason {
            info!(reason, "standing by");
        }
    }

    /// Stops leading, and returns the resources that the front ends have bridged.
    async fn step_down(&mut self, peers: &[Peer]) -> BTreeSet<ResourceName> {
        let next = peers.iter().filter(|peer| peer.is_ready()).max_by_key(|peer| &peer.name);
        let next = next.filter(|_| self.directory.has_leader_lock());
        self.own.successors.extend(next.map(|next| next.name.clone()));
        self.announce();
        let offers = next.and_then(|Peer { announced, .. }| {
            let has_same_config = announced.config_digest == self.own.config_digest;
            announced.offers.as_ref().or(has_same_config.then_some(&OfferedDevices::Same))
        });
        self.election.is_handing_over.send_replace(next.is_some());
        let bridged = join_all(self.front_ends.iter().map(|one| one.hand_over(offers))).await;
        self.successor = next.map(|next| {
            let announces = next.announced.offers.is_some();
            let time = if announces { TAKEOVER_TIMEOUT } else { UNANNOUNCED_TAKEOVER };
            (next.clone(), Instant::now() + time)
        });
        self.election.is_leader.send_replace(false);
        self.election.guards.closed().await;
        if !self.directory.has_leader_lock() {
            self.own.overlaps += 1;
            self.announce();
        }
        bridged.into_iter().flatten().collect()
    }
}
