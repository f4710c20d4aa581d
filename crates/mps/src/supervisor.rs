//! This module keeps one control daemon running for each resource that the backend requests, and
//! keeps those resources' cards in exclusive compute mode.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::control::{ControlDaemon, set_exclusive};
use crate::host;
use devplug_mps_files::{MpsRoot, Request, Share, Status};

/// The requests are read this often. The daemon writes them one by one, so a change counts only
/// once it has lasted this long.
const REQUEST_POLL: Duration = Duration::from_millis(250);
const AWAITS_CLIENTS: &str =
    "its MPS control daemon must restart for a change, and waits until its clients have ended";

type Requests = BTreeMap<String, Request>;

/// Supervises the MPS control daemons under `root`, and checks each of them every `interval`. Once
/// `stop` is ready, it gives the cards their default compute mode and ends the control daemons.
///
/// Call this on a runtime with one thread, because that thread gets a mount namespace of its own.
pub async fn supervise(
    root: &Path,
    interval: Duration,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (root, mut stop) = (MpsRoot(root.to_owned()), std::pin::pin!(stop));
    let context = |action: &str| {
        let action = format!("cannot {action} in {}", root.0.display());
        move |error: io::Error| io::Error::new(error.kind(), format!("{action}: {error}"))
    };
    let _lock = tokio::select! {
        lock = lock(&root) => lock.map_err(context("take the lock"))?,
        () = &mut stop => return Ok(()),
    };
    let mut supervisor = Supervisor {
        status: root.last_status(),
        published: None,
        root: root.clone(),
        applied: BTreeMap::new(),
    };
    // The last supervisor's control daemons may have ended with it.
    let unchecked = supervisor
        .status
        .served
        .keys()
        .map(|card| (card.clone(), "its MPS control daemon is being checked".to_owned()));
    supervisor.status.problems = unchecked.collect();
    supervisor.publish().map_err(context("write the status"))?;
    host::mount_shared_memory(&root)
        .map_err(context("mount shared memory (that needs CAP_SYS_ADMIN)"))?;
    info!(root = root.0.to_str(), "supervising MPS");
    let outcome = tokio::select! {
        outcome = supervisor.run(interval) => outcome,
        () = stop => supervisor.stop().await,
    };
    outcome.map_err(context("write the status"))
}

async fn lock(root: &MpsRoot) -> io::Result<File> {
    fs::create_dir_all(&root.0)?;
    let file = File::create(root.lock_file())?;
    // The backend holds the lock for a moment whenever it looks for a supervisor.
    for attempt in 0.. {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => sleep(REQUEST_POLL).await,
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) => break,
        }
        if attempt == 2 {
            info!("waiting for another MPS supervisor to end");
        }
    }
    Ok(file)
}

struct Supervisor {
    root: MpsRoot,
    status: Status,
    /// The status as it was last written.
    published: Option<Status>,
    /// The cards that are known to be in exclusive mode, each with its request's
    /// [`opened`](Request::opened).
    applied: BTreeMap<String, SystemTime>,
}

impl Supervisor {
    async fn run(&mut self, interval: Duration) -> io::Result<()> {
        let (mut seen, mut handled, mut due) = (self.root.requests(), None, Instant::now());
        loop {
            sleep(REQUEST_POLL).await;
            let is_steady = std::mem::replace(&mut seen, self.root.requests()) == seen;
            if is_steady && (handled.as_ref() != Some(&seen) || Instant::now() >= due) {
                self.reconcile(&seen).await?;
                (handled, due) = (Some(seen.clone()), Instant::now() + interval);
            }
        }
    }

    async fn reconcile(&mut self, requests: &Requests) -> io::Result<()> {
        let before = self.status.clone();
        if let Some(Err(error)) =
            requests.values().next().map(|any| host::link_driver(&self.root, any))
        {
            warn!(%error, "cannot link the driver's files");
        }
        self.restore_compute_modes(requests).await;
        let shares = requests.values().map(|request| &request.share).chain(before.served.values());
        let mut problems = BTreeMap::new();
        for resource in BTreeSet::from_iter(shares.map(|share| share.resource.as_str())) {
            let mut wanted = requests.clone();
            wanted.retain(|_, request| request.share.resource == resource);
            if let Err(reason) = self.reconcile_resource(resource, &wanted, &mut problems).await {
                for card in wanted.into_keys() {
                    problems.entry(card).or_insert_with(|| reason.clone());
                }
            }
        }
        for (card, reason) in &problems {
            if before.problems.get(card) != Some(reason) {
                warn!(card, reason, "a card cannot take MPS clients");
            }
        }
        self.status.problems = problems;
        self.publish()
    }

    fn publish(&mut self) -> io::Result<()> {
        if self.published.as_ref() != Some(&self.status) {
            self.root.write_status(&self.status)?;
            self.published = Some(self.status.clone());
        }
        Ok(())
    }

    /// Adds to `problems` what concerns single cards, and returns what concerns them all.
    async fn reconcile_resource(
        &mut self,
        resource: &str,
        wanted: &Requests,
        problems: &mut BTreeMap<String, String>,
    ) -> Result<(), String> {
        let root = self.root.clone();
        let daemon = ControlDaemon { root: &root, resource };
        let answer = match daemon.thread_percentage().await {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(failure("hangs")(error));
            }
            answer => answer,
        };
        if let Ok(percentage) = answer {
            if self.status.quitting.contains(resource) {
                return Err(AWAITS_CLIENTS.to_owned());
            }
            let _ = daemon.trim_log();
            let usable = self.make_exclusive(resource, wanted, problems).await;
            // A daemon that NVIDIA's plugin started with the same limits keeps its clients.
            if self.served(resource).is_empty() && percentage == thread_percentage(&usable) {
                info!(resource, "took over a running MPS control daemon");
                self.status.served.extend(shares(&usable));
            }
            let served = self.served(resource);
            if !served.is_empty() && served == shares(&usable) {
                return Ok(());
            }
            if daemon.has_clients().await.map_err(failure("does not list its clients"))? {
                let changed = shares(&usable)
                    .into_iter()
                    .filter(|(card, share)| served.get(card) != Some(share));
                problems.extend(changed.map(|(card, _)| (card, AWAITS_CLIENTS.to_owned())));
                return Ok(());
            }
            self.status.quitting.insert(resource.to_owned());
            daemon.quit().await.map_err(failure("does not quit"))?;
            info!(resource, "stopped the MPS control daemon");
        } else if !self.served(resource).is_empty() {
            warn!(resource, "the MPS control daemon has ended");
        }
        for card in self.served(resource).keys() {
            self.status.served.remove(card);
            self.applied.remove(card);
        }
        self.status.quitting.remove(resource);
        // Starting can take a while, and a client that finds no daemon runs without limits.
        let _ = self.publish();
        let usable = self.make_exclusive(resource, wanted, problems).await;
        self.start(&daemon, &usable).await
    }

    /// Starts a control daemon for the `usable` cards, if there are any.
    async fn start(&mut self, daemon: &ControlDaemon<'_>, usable: &Requests) -> Result<(), String> {
        let Some(percentage) = thread_percentage(usable) else { return Ok(()) };
        let resource = daemon.resource;
        let mut cards = Vec::from_iter(usable);
        cards.sort_by_key(|(_, request)| request.index);
        let cards = Vec::from_iter(
            cards.iter().map(|(card, request)| (card.as_str(), request.share.memory_limit_mib)),
        );
        host::make_resource_dirs(&self.root, resource).map_err(failure("has no directory"))?;
        if let Err(error) = daemon.start(&cards, percentage).await {
            // A card that has failed may be the cause, and setting its mode again would show that.
            self.applied.retain(|card, _| !usable.contains_key(card));
            return Err(failure("does not start")(error));
        }
        info!(resource, cards = cards.len(), "started the MPS control daemon");
        self.status.served.extend(shares(usable));
        Ok(())
    }

    /// Puts the cards in exclusive mode, so that no program can use them except through MPS.
    /// Returns those that the resource's control daemon can have.
    async fn make_exclusive(
        &mut self,
        resource: &str,
        wanted: &Requests,
        problems: &mut BTreeMap<String, String>,
    ) -> Requests {
        let mut usable = Requests::new();
        for (card, request) in wanted {
            if self.status.served.get(card).is_some_and(|share| share.resource != resource) {
                problems.insert(card.clone(), AWAITS_CLIENTS.to_owned());
                continue;
            }
            if self.applied.get(card) != Some(&request.opened) {
                if let Err(error) = set_exclusive(&self.root, card, true).await {
                    problems.insert(
                        card.clone(),
                        format!("its compute mode cannot be set for MPS: {error}"),
                    );
                    continue;
                }
                self.applied.insert(card.clone(), request.opened);
                self.status.exclusive.insert(card.clone());
            }
            usable.insert(card.clone(), request.clone());
        }
        usable
    }

    /// Gives the default compute mode back to the cards that are no longer requested.
    async fn restore_compute_modes(&mut self, requests: &Requests) {
        for card in
            self.status.exclusive.clone().iter().filter(|card| !requests.contains_key(*card))
        {
            let is_first_try = self.applied.remove(card).is_some();
            match set_exclusive(&self.root, card, false).await {
                Ok(()) => drop(self.status.exclusive.remove(card)),
                Err(error) if is_first_try => {
                    warn!(card, %error, "cannot restore the compute mode")
                }
                Err(_) => {}
            }
        }
    }

    async fn stop(&mut self) -> io::Result<()> {
        // A daemon that still wants the cards requests them again when it sees the new status.
        let _ = fs::remove_dir_all(self.root.request_dir());
        let served = std::mem::take(&mut self.status.served);
        self.status.problems.clear();
        self.status.quitting.extend(served.values().map(|share| share.resource.clone()));
        self.publish()?;
        self.restore_compute_modes(&Requests::new()).await;
        self.publish()?;
        for resource in &self.status.quitting {
            match (ControlDaemon { root: &self.root, resource }).quit().await {
                Ok(()) => info!(resource, "stopped the MPS control daemon"),
                Err(error) => warn!(resource, %error, "the MPS control daemon still has clients"),
            }
        }
        Ok(())
    }

    fn served(&self, resource: &str) -> BTreeMap<String, Share> {
        let mut served = self.status.served.clone();
        served.retain(|_, share| share.resource == resource);
        served
    }
}

/// Returns a function that turns a control daemon's error into the reason of its cards.
fn failure(what: &'static str) -> impl Fn(io::Error) -> String {
    move |error| format!("its MPS control daemon {what}: {error}")
}

fn shares(requests: &Requests) -> BTreeMap<String, Share> {
    requests.iter().map(|(card, request)| (card.clone(), request.share.clone())).collect()
}

/// A control daemon has one limit on threads for all of its cards, so the lowest counts.
fn thread_percentage(requests: &Requests) -> Option<u32> {
    requests.values().map(|request| request.share.thread_percentage).min()
}
