//! A new leader must register or withdraw each resource that the previous one has bridged. That
//! daemon keeps its bridges until then.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use devplug_sdk::ResourceName;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::bridge::withdraw;
use crate::context::Context;

/// A resource is withdrawn if it is not served this long after every backend has offered its own.
const WITHDRAW_AFTER: Duration = Duration::from_secs(2);
/// The backends get this long, which is less than the previous leader waits.
const OFFER_TIMEOUT: Duration = Duration::from_secs(20);

/// The resources that the previous leader bridged, and that this one does not serve yet.
#[derive(Debug)]
pub(crate) struct InheritedBridges {
    remaining: watch::Sender<BTreeSet<ResourceName>>,
    /// Each [`InheritedBridge`] has a receiver of this channel.
    in_use: watch::Sender<()>,
    all_offered: CancellationToken,
    _takeover: AbortOnDropHandle<()>,
}

/// The previous leader keeps its bridges for as long as one of these exists.
#[derive(Debug)]
pub(crate) struct InheritedBridge {
    _receiver: watch::Receiver<()>,
}

impl InheritedBridges {
    /// Takes over the bridges of `names`. A resource that is not taken in time is withdrawn, or the
    /// kubelet would offer its devices for good.
    pub(crate) fn new(context: &Arc<Context>, names: BTreeSet<ResourceName>) -> Self {
        let (remaining, in_use, all_offered) =
            (watch::Sender::new(names), watch::Sender::default(), CancellationToken::new());
        let shared = (Arc::clone(context), remaining.clone(), in_use.clone(), all_offered.clone());
        let takeover = tokio::spawn(async move {
            let (context, remaining, in_use, all_offered) = shared;
            let mut untaken = remaining.subscribe();
            let give_up = async {
                let _ = timeout(OFFER_TIMEOUT, all_offered.cancelled()).await;
                sleep(WITHDRAW_AFTER).await;
            };
            tokio::select! {
                _ = untaken.wait_for(BTreeSet::is_empty) => {}
                () = give_up => {}
            }
            let names = remaining.send_replace(BTreeSet::new());
            join_all(names.iter().map(|name| withdraw(&context, name))).await;
            in_use.closed().await;
            context.node.election.announce_takeover();
        });
        Self { remaining, in_use, all_offered, _takeover: AbortOnDropHandle::new(takeover) }
    }

    /// Takes responsibility for `name`, if it is bridged.
    pub(crate) fn take(&self, name: &ResourceName) -> Option<InheritedBridge> {
        let bridge = InheritedBridge { _receiver: self.in_use.subscribe() };
        self.remaining.send_if_modified(|names| names.remove(name)).then_some(bridge)
    }

    /// Records that every backend has offered its resources.
    pub(crate) fn set_all_offered(&self) {
        self.all_offered.cancel();
    }

    /// Returns the resources that were not taken, for the next leader.
    pub(crate) fn into_remaining(self) -> BTreeSet<ResourceName> {
        self.remaining.send_replace(BTreeSet::new())
    }
}
