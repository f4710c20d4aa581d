//! Tells the causes of a link's trouble apart, counts them, and logs each once.

use std::collections::{BTreeMap, HashMap};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Instant;

use tracing::{info, warn};

use super::register::Failure;
use crate::endpoint::is_listening;
use crate::plugin_dir::Identity;
use crate::service::Served;

/// Why a registration ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Cause {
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

impl Cause {
    pub(crate) const ALL: [Self; 7] = [
        Self::Kubelet,
        Self::Stream,
        Self::Socket,
        Self::Directory,
        Self::Disbelief,
        Self::Rival,
        Self::Overlap,
    ];

    pub(crate) fn label(self) -> [(&'static str, &'static str); 1] {
        let name = match self {
            Self::Kubelet => "kubelet",
            Self::Stream => "stream",
            Self::Socket => "socket",
            Self::Directory => "directory",
            Self::Disbelief => "disbelief",
            Self::Rival => "rival",
            Self::Overlap => "overlap",
        };
        [("cause", name)]
    }
}

/// How a resource stands with the kubelet.
#[derive(Debug, Clone)]
pub struct LinkState {
    /// Whether the kubelet's stream is open.
    pub is_registered: bool,
    /// When that last changed.
    pub since: Instant,
    /// Why the kubelet does not call us, if that is known. A rival leaves our stream open.
    pub obstacle: Option<String>,
    /// Why and when a registration last ended.
    pub last_drop: Option<(String, Instant)>,
    /// How many have ended.
    pub drops: u64,
}

impl Default for LinkState {
    fn default() -> Self {
        let since = Instant::now();
        Self { is_registered: false, since, obstacle: None, last_drop: None, drops: 0 }
    }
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
        self.served.link.send_modify(|link| {
            let (since, drops) = (Instant::now(), link.drops + 1);
            let last_drop = Some((cause.to_string(), since));
            *link = LinkState { is_registered: false, since, obstacle: None, last_drop, drops };
        });
    }

    pub(super) fn registered(&mut self) {
        self.log_loss(true);
        self.failure = None;
        self.served.link.send_modify(|link| {
            (link.is_registered, link.since, link.obstacle) = (true, Instant::now(), None);
        });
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
            self.served.obstruct(&format!("no kubelet answers at {}", socket.display()));
        } else {
            warn!(%resource, cause, count, "cannot register; trying again");
            self.served.obstruct(&cause);
        }
    }

    fn log_loss(&mut self, is_up: bool) {
        let Some((mut cause, kubelet)) = self.loss.take() else { return };
        let is_same = is_up && Identity::of(&self.served.shared.layout.kubelet_socket()) == kubelet;
        if !is_same && cause != Cause::Directory {
            cause = Cause::Kubelet;
        }
        let count = *self.counts.entry(cause).and_modify(|count| *count += 1).or_insert(1);
        self.served.shared.meters.reconnects.get_or_create(&cause.label()).inc();
        self.served.link.send_modify(|link| {
            link.last_drop.iter_mut().for_each(|(said, _)| *said = cause.to_string());
        });
        info!(resource = %self.served.name, cause = cause.to_string(), count, "lost the kubelet");
    }
}
