//! Keeps the record of claims: in memory, in the holds and on disk.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use devplug_kubelet::{Access, Engagement, Kubelet, State};
use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard, watch};
use tokio::time::sleep;
use tracing::warn;

use super::Halt;
use super::record::{Claim, Saved};

/// Only a daemon that froze in mid-write keeps the lock for long.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const MAX_REFUSED: usize = 64;

/// A claim that could not be prepared.
#[derive(Debug, Clone)]
pub struct Refused {
    /// With no devices.
    pub claim: Claim,
    /// As the kubelet was told.
    pub reason: String,
}

pub(crate) struct Book {
    path: PathBuf,
    kubelet: Kubelet,
    claims: watch::Sender<Arc<[Claim]>>,
    refused: watch::Sender<Vec<Refused>>,
    desk: Mutex<()>,
    /// For each claim that is being worked on.
    queues: Mutex<BTreeMap<String, Weak<Mutex<()>>>>,
}

/// The sole right to touch claims' files. The next daemon's turn waits for its end.
pub(super) struct Desk<'a> {
    _guard: MutexGuard<'a, ()>,
    _turn: Engagement,
}

/// The record, open for a change.
pub(super) struct Page<'a> {
    book: &'a Book,
    state: State<Saved>,
    _lock: File,
    _desk: Desk<'a>,
}

impl Book {
    pub(crate) fn new(path: PathBuf, kubelet: Kubelet) -> Self {
        let (claims, refused, desk, queues) = Default::default();
        Self { path, kubelet, claims, refused, desk, queues }
    }

    pub(crate) fn claims(&self) -> Arc<[Claim]> {
        Arc::clone(&self.claims.borrow())
    }

    pub(crate) fn follow(&self) -> watch::Receiver<Arc<[Claim]>> {
        self.claims.subscribe()
    }

    pub(crate) fn refused(&self) -> Vec<Refused> {
        self.refused.borrow().clone()
    }

    pub(crate) fn follow_refused(&self) -> watch::Receiver<Vec<Refused>> {
        self.refused.subscribe()
    }

    pub(crate) fn adopt(&self) {
        self.read(Access::Read);
    }

    /// Nothing else tells what claims hold. So if the file has been lost, its copy stands, and
    /// failing that, what is in memory.
    fn read(&self, access: Access) -> State<Saved> {
        let state = State::<Saved>::open(self.path.clone(), access);
        if state.was_read() {
            self.remember(&state.get().claims);
        } else if let Some(copy) = Some(self.copy(Access::Read)).filter(State::was_read)
            && copy.get().claims != **self.claims.borrow()
        {
            warn!(path = self.path.to_str(), "the record of claims is lost; going by its copy");
            self.remember(&copy.get().claims);
        }
        state
    }

    fn copy(&self, access: Access) -> State<Saved> {
        State::open(self.kubelet.layout().spare_claims(), access)
    }

    fn remember(&self, claims: &[Claim]) {
        self.kubelet.set_claimed(claims.iter().flat_map(Claim::holds).collect());
        if **self.claims.borrow() != *claims {
            self.claims.send_replace(claims.into());
        }
    }

    /// Notes why the claim of this key is refused, or that it is not. Returns whether that is news.
    pub(super) fn note(&self, key: &str, refusal: Option<Refused>) -> bool {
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
    pub(super) async fn queue(&self, key: String) -> OwnedMutexGuard<()> {
        let mut queues = self.queues.lock().await;
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key, Arc::downgrade(&queue));
        drop(queues);
        queue.lock_owned().await
    }

    pub(super) async fn desk(&self) -> Result<Desk<'_>, Halt> {
        let guard = self.desk.lock().await;
        Ok(Desk { _guard: guard, _turn: self.kubelet.engage().ok_or(Halt::NotOurTurn)? })
    }

    /// Reads the file under a lock: a daemon that froze and lost its turn may wake and write.
    pub(super) async fn open(&self) -> Result<Page<'_>, Halt> {
        let (desk, path) = (self.desk().await?, self.path.with_extension("lock"));
        let failed =
            |error: &dyn std::error::Error| format!("cannot lock {}: {error}", path.display());
        let made =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(&path));
        let (lock, start) = (made.map_err(|error| failed(&error))?, Instant::now());
        while let Err(error) = lock.try_lock() {
            if start.elapsed() > LOCK_PATIENCE {
                return Err(failed(&error).into());
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(Page { book: self, state: self.read(Access::Write), _lock: lock, _desk: desk })
    }
}

impl Page<'_> {
    /// Records the claim of this key, or its end. Devices count as held before the first wait, and
    /// as free only after the write.
    pub(super) async fn set(&mut self, key: &str, claim: Option<Claim>) -> Result<(), String> {
        let before = self.book.claims();
        let others = before.iter().filter(|other| other.key() != key).cloned();
        let claims = Vec::from_iter(others.chain(claim));
        self.book
            .kubelet
            .set_claimed(before.iter().chain(&claims).flat_map(Claim::holds).collect());
        self.state.set(Saved { claims }).await;
        if !self.state.is_saved() {
            self.book.remember(&before);
            return Err(format!(
                "cannot write {}; the daemon's log says why",
                self.book.path.display()
            ));
        }
        let claims = self.state.get().claims.clone();
        self.book.remember(&claims);
        self.book.copy(Access::Write).set(Saved { claims }).await;
        Ok(())
    }
}
