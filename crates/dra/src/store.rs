//! Keeps the record of claims: in memory, in the holds and on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use devplug_node::{BlockingQueue, ClaimSpec, LeaderGuard, NodeContext, State, StatePaths};
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard, watch};
use tokio::time::sleep;

use crate::error::ClaimError;
use crate::record::{Claim, Saved};

/// The dot keeps this apart from the state of any backend.
const FILE: &str = "dra.claims";
/// Only a daemon that froze in mid-write keeps the lock for long.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// A claim is refused if its record takes longer. The kubelet waits for 45 s.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REFUSED: usize = 64;

/// A claim that could not be prepared.
#[derive(Debug, Clone)]
pub struct RefusedClaim {
    /// With no devices.
    pub claim: Claim,
    /// As the kubelet was told.
    pub reason: String,
}

pub(crate) struct ClaimStore {
    path: PathBuf,
    node: NodeContext,
    claims: watch::Sender<Arc<[Claim]>>,
    refused: watch::Sender<Vec<RefusedClaim>>,
    files: Mutex<Files>,
    /// For each claim that is being worked on.
    queues: Mutex<BTreeMap<String, Weak<Mutex<()>>>>,
}

struct Files {
    record: State<Saved>,
    lock: BlockingQueue,
    specs: BlockingQueue,
}

/// The sole right to touch claims' files. The next daemon's turn waits for its end.
pub(crate) struct ClaimStoreGuard<'a> {
    files: MutexGuard<'a, Files>,
    _leader: LeaderGuard,
}

/// The record, open for a change.
pub(crate) struct ClaimTransaction<'a> {
    store: &'a ClaimStore,
    /// Or why there is none. A claim can end without it.
    lock: Result<File, String>,
    pub(crate) guard: ClaimStoreGuard<'a>,
}

impl ClaimStore {
    pub(crate) fn new(node: NodeContext) -> Self {
        let paths = StatePaths::new(&node.layout, FILE);
        let (claims, refused, queues, lock, specs) = Default::default();
        let path = paths.file.clone();
        let files = Files { record: State::new(paths), lock, specs }.into();
        Self { path, node, claims, refused, files, queues }
    }

    pub(crate) fn claims(&self) -> Arc<[Claim]> {
        Arc::clone(&self.claims.borrow())
    }

    pub(crate) fn follow(&self) -> watch::Receiver<Arc<[Claim]>> {
        self.claims.subscribe()
    }

    pub(crate) fn refused(&self) -> Vec<RefusedClaim> {
        self.refused.borrow().clone()
    }

    pub(crate) fn follow_refused(&self) -> watch::Receiver<Vec<RefusedClaim>> {
        self.refused.subscribe()
    }

    pub(crate) async fn reload(&self) {
        self.read(&mut self.files.lock().await.record).await;
    }

    /// Writes what the end of a claim could not. Returns whether the record is saved.
    pub(crate) async fn flush(&self, guard: &mut ClaimStoreGuard<'_>) -> bool {
        let record = &mut guard.files.record;
        if record.is_unread() {
            self.read(record).await;
        }
        record.flush().await;
        record.is_saved()
    }

    async fn read(&self, record: &mut State<Saved>) {
        if record.read().await {
            self.remember(&record.get().claims);
        }
    }

    fn remember(&self, claims: &[Claim]) {
        self.node.allocations.set_claimed(claims.iter().flat_map(Claim::holds).collect());
        if **self.claims.borrow() != *claims {
            self.claims.send_replace(claims.into());
        }
    }

    /// Notes why the claim of this key is refused, or that it is not. Returns whether that is news.
    pub(crate) fn note(&self, key: &str, refusal: Option<RefusedClaim>) -> bool {
        self.refused.send_if_modified(|all| {
            let known = all.iter().find(|one| one.claim.key() == key);
            if known.map(|one| &one.reason) == refusal.as_ref().map(|one| &one.reason) {
                return false;
            }
            all.retain(|one| one.claim.key() != key);
            all.splice(0..0, refusal);
            all.truncate(MAX_REFUSED);
            true
        })
    }

    /// Calls about one claim take turns.
    pub(crate) async fn queue(&self, key: String) -> OwnedMutexGuard<()> {
        let mut queues = self.queues.lock().await;
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key, Arc::downgrade(&queue));
        drop(queues);
        queue.lock_owned().await
    }

    pub(crate) async fn lock(&self) -> Result<ClaimStoreGuard<'_>, ClaimError> {
        let files = self.files.lock().await;
        Ok(ClaimStoreGuard {
            files,
            _leader: self.node.election.guard().ok_or(ClaimError::NotLeader)?,
        })
    }

    /// Reads the file under a lock: a daemon that froze and lost its turn may wake and write.
    pub(crate) async fn begin(&self) -> Result<ClaimTransaction<'_>, ClaimError> {
        let (mut guard, path) = (self.lock().await?, self.path.with_extension("lock"));
        let lock = lock_file(&mut guard.files.lock, path.clone()).await;
        let lock = lock.map_err(|error| format!("cannot lock {}: {error}", path.display()));
        self.read(&mut guard.files.record).await;
        Ok(ClaimTransaction { store: self, lock, guard })
    }
}

async fn lock_file(queue: &mut BlockingQueue, path: PathBuf) -> std::io::Result<File> {
    let create =
        move || path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
    let (file, start) = (queue.run(BlockingQueue::PATIENCE, create).await??, Instant::now());
    while let Err(error) = file.try_lock() {
        if start.elapsed() > LOCK_PATIENCE {
            return Err(error.into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(file)
}

impl ClaimStoreGuard<'_> {
    pub(crate) async fn write(&mut self, spec: ClaimSpec) -> Result<(), String> {
        spec.write(&mut self.files.specs).await
    }
}

impl ClaimTransaction<'_> {
    fn without(&self, key: &str) -> Vec<Claim> {
        self.store.claims().iter().filter(|other| other.key() != key).cloned().collect()
    }

    /// Records a claim, or changes nothing. Its devices count as held before the first wait.
    pub(crate) async fn add(&mut self, claim: Claim) -> Result<(), String> {
        self.lock.as_ref().map_err(String::clone)?;
        let (before, mut claims) = (self.store.claims(), self.without(&claim.key()));
        claims.push(claim);
        self.store
            .node
            .allocations
            .set_claimed(before.iter().chain(&claims).flat_map(Claim::holds).collect());
        let record = &mut self.guard.files.record;
        record.set_within(Saved { claims }, WRITE_PATIENCE).await;
        let is_saved = record.is_saved();
        if !is_saved {
            record.set(Saved { claims: before.to_vec() }).await;
        }
        self.store.remember(&record.get().claims);
        let path = self.store.path.display();
        is_saved
            .then_some(())
            .ok_or_else(|| format!("cannot write {path}; the daemon's log says why"))
    }

    /// Ends the claim of this key whether or not that can be saved, or its pod could not end.
    pub(crate) async fn remove(&mut self, key: &str) {
        let claims = self.without(key);
        self.guard.files.record.set(Saved { claims }).await;
        self.store.remember(&self.guard.files.record.get().claims);
    }
}
