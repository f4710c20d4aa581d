//! This module keeps the record of claims in memory, in the holds and on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use devplug_host_files::ClaimSpec;
use devplug_node::{BlockingQueue, Layout, LeaderGuard, NodeContext, State, StatePaths};
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard, watch};
use tokio::time::sleep;

use crate::error::ClaimError;
use crate::record::{Claim, SavedClaims};

/// A transaction waits this long for the lock file. Only a daemon that froze in the middle of a
/// write keeps the lock for long.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// A claim is refused if its record takes longer than this to write. The kubelet waits for 45 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct ClaimStore {
    path: PathBuf,
    node: NodeContext,
    claims: watch::Sender<Arc<[Claim]>>,
    /// The claims of stopped instances that pods may still use. They hold their devices too.
    of_other_instances: watch::Sender<Vec<Claim>>,
    files: Mutex<Files>,
    /// A lock for each claim that is being worked on, by the claim's key.
    claim_locks: Mutex<BTreeMap<String, Weak<Mutex<()>>>>,
}

struct Files {
    record: State<SavedClaims>,
    lock_queue: BlockingQueue,
    spec_queue: BlockingQueue,
}

/// This guard gives exclusive access to the claim record and the claims' CDI specs. It delays the
/// handover to the next daemon until it is dropped.
pub(crate) struct ClaimStoreGuard<'a> {
    files: MutexGuard<'a, Files>,
    _leader: LeaderGuard,
}

/// A change to the record of claims, made under the lock file.
pub(crate) struct ClaimTransaction<'a> {
    store: &'a ClaimStore,
    /// The locked file, or the reason why it could not be locked. A claim can be removed without
    /// it.
    lock: Result<File, String>,
    pub(crate) guard: ClaimStoreGuard<'a>,
}

impl ClaimStore {
    pub(crate) fn new(node: NodeContext) -> Self {
        let paths = StatePaths::new(&node.layout, Layout::CLAIMS_STATE);
        let (claims, claim_locks, lock_queue, spec_queue) = Default::default();
        let path = paths.file.clone();
        let files = Files { record: State::new(paths), lock_queue, spec_queue }.into();
        let of_other_instances = watch::Sender::default();
        Self { path, node, claims, of_other_instances, files, claim_locks }
    }

    pub(crate) fn claims(&self) -> Arc<[Claim]> {
        Arc::clone(&self.claims.borrow())
    }

    pub(crate) fn claim(&self, key: &str) -> Option<Claim> {
        self.claims().iter().find(|one| one.key() == key).cloned()
    }

    pub(crate) fn watch_claims(&self) -> watch::Receiver<Arc<[Claim]>> {
        self.claims.subscribe()
    }

    pub(crate) fn of_other_instances(&self) -> Vec<Claim> {
        self.of_other_instances.borrow().clone()
    }

    /// Replaces the claims of stopped instances. This waits for a claim that is being recorded,
    /// which holds its devices before it is among the others.
    pub(crate) async fn set_of_other_instances(&self, claims: Vec<Claim>) {
        let _files = self.files.lock().await;
        self.of_other_instances.send_replace(claims);
        self.hold(self.claims().iter());
    }

    /// Makes these claims, and those of stopped instances, hold their devices.
    fn hold<'a>(&self, claims: impl Iterator<Item = &'a Claim> + Clone) {
        let mut held = BTreeSet::from_iter(claims.clone().flat_map(Claim::holds));
        held.extend(self.of_other_instances.borrow().iter().flat_map(Claim::holds));
        self.node.allocations.set_claimed(held, claims.flat_map(Claim::options).collect());
    }

    pub(crate) async fn reload(&self) {
        self.read(&mut self.files.lock().await.record).await;
    }

    /// Writes the record if an earlier removal of a claim could not. Returns whether the record is
    /// saved.
    pub(crate) async fn flush(&self, guard: &mut ClaimStoreGuard<'_>) -> bool {
        let record = &mut guard.files.record;
        if record.is_unread() {
            self.read(record).await;
        }
        record.flush().await;
        record.is_saved()
    }

    async fn read(&self, record: &mut State<SavedClaims>) {
        if record.read().await {
            self.set_in_memory(&record.get().claims);
        }
    }

    fn set_in_memory(&self, claims: &[Claim]) {
        self.hold(claims.iter());
        if **self.claims.borrow() != *claims {
            self.claims.send_replace(claims.into());
        }
    }

    /// Locks one claim, so that the calls about it run one after another.
    pub(crate) async fn lock_claim(&self, key: String) -> OwnedMutexGuard<()> {
        let mut claim_locks = self.claim_locks.lock().await;
        claim_locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = claim_locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        claim_locks.insert(key, Arc::downgrade(&lock));
        drop(claim_locks);
        lock.lock_owned().await
    }

    /// Returns the guard of the claims' files, unless this daemon is a standby.
    pub(crate) async fn lock(&self) -> Result<ClaimStoreGuard<'_>, ClaimError> {
        let files = self.files.lock().await;
        Ok(ClaimStoreGuard {
            files,
            _leader: self.node.election.guard().ok_or(ClaimError::NotLeader)?,
        })
    }

    /// Locks the lock file and reads the record again, because a former leader that was frozen may
    /// wake up and write.
    pub(crate) async fn begin(&self) -> Result<ClaimTransaction<'_>, ClaimError> {
        let (mut guard, path) = (self.lock().await?, self.path.with_extension("lock"));
        let lock = lock_file(&mut guard.files.lock_queue, path.clone()).await;
        let lock = lock.map_err(|error| format!("cannot lock {}: {error}", path.display()));
        self.read(&mut guard.files.record).await;
        Ok(ClaimTransaction { store: self, lock, guard })
    }
}

async fn lock_file(queue: &mut BlockingQueue, path: PathBuf) -> std::io::Result<File> {
    let create =
        move || path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
    let (file, start) = (queue.run(BlockingQueue::TIMEOUT, create).await??, Instant::now());
    while let Err(error) = file.try_lock() {
        if start.elapsed() > LOCK_TIMEOUT {
            return Err(error.into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(file)
}

impl ClaimStoreGuard<'_> {
    pub(crate) async fn write(&mut self, spec: ClaimSpec) -> Result<(), String> {
        spec.write(&mut self.files.spec_queue).await
    }
}

impl ClaimTransaction<'_> {
    fn without(&self, key: &str) -> Vec<Claim> {
        self.store.claims().iter().filter(|other| other.key() != key).cloned().collect()
    }

    /// Records a claim, or changes nothing if that cannot be saved. The claim's devices count as
    /// held before the first `await`.
    pub(crate) async fn add(&mut self, claim: Claim) -> Result<(), String> {
        self.lock.as_ref().map_err(String::clone)?;
        let (before, mut claims) = (self.store.claims(), self.without(&claim.key()));
        claims.push(claim);
        self.store.hold(before.iter().chain(&claims));
        let record = &mut self.guard.files.record;
        record.set_within(SavedClaims { claims }, WRITE_TIMEOUT).await;
        let is_saved = record.is_saved();
        if !is_saved {
            record.set(SavedClaims { claims: before.to_vec() }).await;
        }
        self.store.set_in_memory(&record.get().claims);
        let path = self.store.path.display();
        is_saved
            .then_some(())
            .ok_or_else(|| format!("cannot write {path}; the daemon's log says why"))
    }

    /// Removes the claim with this key even if that cannot be saved, because its pod could not end
    /// otherwise.
    pub(crate) async fn remove(&mut self, key: &str) {
        let claims = self.without(key);
        self.guard.files.record.set(SavedClaims { claims }).await;
        self.store.set_in_memory(&self.guard.files.record.get().claims);
    }
}
