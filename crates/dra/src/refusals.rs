//! This module remembers the claims that could not be prepared. The kubelet unprepares those too,
//! so their driver must run until it has, also after a restart of the daemon.

use devplug_node::{NodeContext, State, StatePaths, Stored};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use crate::record::Claim;

const STATE_NAME: &str = "dra.refusals";
const MAX_REFUSED: usize = 64;

/// A claim that could not be prepared.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedClaim {
    /// The claim, with an empty list of devices.
    pub claim: Claim,
    /// The reason that the kubelet was given.
    pub reason: String,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct SavedRefusals {
    refused: Vec<RefusedClaim>,
}

impl Stored for SavedRefusals {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of refused claims";
}

pub(crate) struct Refusals {
    node: NodeContext,
    /// The latest refusal comes first.
    refused: watch::Sender<Vec<RefusedClaim>>,
    saved: Mutex<State<SavedRefusals>>,
}

impl Refusals {
    pub(crate) fn new(node: NodeContext) -> Self {
        let saved = State::new(StatePaths::new(&node.layout, STATE_NAME)).into();
        Self { node, refused: watch::Sender::default(), saved }
    }

    pub(crate) fn all(&self) -> Vec<RefusedClaim> {
        self.refused.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Vec<RefusedClaim>> {
        self.refused.subscribe()
    }

    /// Reads what the last leader has saved.
    pub(crate) async fn reload(&self) {
        let mut saved = self.saved.lock().await;
        if saved.read().await {
            self.refused.send_replace(saved.get().refused.clone());
        }
    }

    /// Records why the claim with this key is refused, or that it is not. Returns whether that is a
    /// change.
    pub(crate) async fn set(&self, key: &str, refusal: Option<RefusedClaim>) -> bool {
        let has_changed = self.refused.send_if_modified(|all| {
            let known = all.iter().find(|one| one.claim.key() == key);
            if known.map(|one| &one.reason) == refusal.as_ref().map(|one| &one.reason) {
                return false;
            }
            all.retain(|one| one.claim.key() != key);
            all.splice(0..0, refusal);
            all.truncate(MAX_REFUSED);
            true
        });
        if let Some(_leader) = self.node.election.guard().filter(|_| has_changed) {
            let mut saved = self.saved.lock().await;
            saved.set(SavedRefusals { refused: self.all() }).await;
        }
        has_changed
    }
}
