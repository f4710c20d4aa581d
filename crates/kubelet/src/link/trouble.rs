//! Tells the causes of a link's trouble apart, counts them, and logs each once.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use tracing::{info, warn};

use super::register::Failure;
use crate::endpoint::is_listening;
use crate::plugin_dir::Identity;
use crate::service::Served;

/// Why a registration ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(super) enum Cause {
    #[error("the kubelet stopped or restarted")]
    Kubelet,
    #[error("the stream ended")]
    Stream,
    #[error("our socket was deleted")]
    Socket,
    #[error("the plugin directory was replaced")]
    Directory,
    #[error("the kubelet does not believe our list")]
    Disbelief,
    #[error("another plugin took the name")]
    Rival,
    #[error("another daemon of this instance served beside us")]
    Overlap,
}

pub(super) struct Trouble {
    served: Arc<Served>,
    /// A loss and the kubelet that it was with. A dying kubelet ends its streams first, so only the
    /// next attempt shows whether that was the cause.
    loss: Option<(Cause, Option<Identity>)>,
    counts: BTreeMap<Cause, u64>,
    failure: Option<Discriminant<Failure>>,
    failures: HashMap<Discriminant<Failure>, u64>,
}

impl Trouble {
    pub(super) fn new(served: Arc<Served>) -> Self {
        Self {
            served,
            loss: None,
            counts: BTreeMap::new(),
            failure: None,
            failures: HashMap::new(),
        }
    }

    pub(super) fn lost(&mut self, cause: Cause, kubelet: Option<Identity>) {
        self.loss = Some((cause, kubelet));
    }

    pub(super) fn registered(&mut self) {
        self.log_loss(true);
        self.failure = None;
        info!(resource = %self.served.name, "registered with the kubelet");
    }

    pub(super) async fn failed(&mut self, failure: &Failure) {
        let count = *self
            .failures
            .entry(discriminant(failure))
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if self.failure.replace(discriminant(failure)) == Some(discriminant(failure)) {
            return;
        }
        let socket = self.served.shared.layout.kubelet_socket();
        let is_up = is_listening(&socket).await;
        self.log_loss(is_up);
        let (resource, cause) = (&self.served.name, failure.to_string());
        if !is_up || matches!(failure, Failure::Dial(_) | Failure::Restarted) {
            info!(%resource, socket = socket.to_str(), cause, count, "waiting for the kubelet");
        } else {
            warn!(%resource, cause, count, "cannot register; trying again");
        }
    }

    fn log_loss(&mut self, is_up: bool) {
        let Some((mut cause, kubelet)) = self.loss.take() else { return };
        let is_same = is_up && Identity::of(&self.served.shared.layout.kubelet_socket()) == kubelet;
        if !is_same && cause != Cause::Directory {
            cause = Cause::Kubelet;
        }
        let count = *self.counts.entry(cause).and_modify(|count| *count += 1).or_insert(1);
        info!(resource = %self.served.name, cause = cause.to_string(), count, "lost the kubelet");
    }
}
