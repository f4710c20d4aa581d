//! This module holds the devices of claims that another instance prepared before it was
//! uninstalled.
//!
//! The kubelet's checkpoint shows what a replaced device plugin has granted, but only the other
//! instance's record shows its claims. That record is read, and never changed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_node::{BlockingQueue, ClaimUse, KubeletPods, Layout, StatePaths};
use tokio::time::sleep;
use tracing::info;

use crate::context::Context;
use crate::record::{Claim, SavedClaims};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The daemon of an uninstalled instance may still run for this long after ours has started.
const STOP_TIME: Duration = Duration::from_secs(60);

/// The follower of the other instances' claims.
#[derive(Default)]
pub(crate) struct OtherInstances {
    queue: BlockingQueue,
    /// The time since which no pod has had each of the claims that hold devices, by the claim's
    /// key.
    unused_since: BTreeMap<String, Instant>,
}

impl OtherInstances {
    /// Follows the claims for as long as pods use any.
    pub(crate) async fn follow(mut self, context: Arc<Context>) -> Infallible {
        let start = Instant::now();
        while self.update(&context).await
            && (start.elapsed() < STOP_TIME || !context.store.of_other_instances().is_empty())
        {
            sleep(POLL_INTERVAL).await;
        }
        std::future::pending().await
    }

    /// Holds the devices of the claims that a pod may use, and whose instances have no daemon.
    /// Returns whether a pod may use a claim of any other instance, with or without a daemon.
    pub(crate) async fn update(&mut self, context: &Context) -> bool {
        let layout = Arc::clone(&context.node.layout);
        let read = self.queue.run(BlockingQueue::TIMEOUT, move || read(&layout));
        let Ok(mut claims) = read.await else { return true };
        let held = context.store.of_other_instances();
        if !claims.is_empty() {
            let pods = context.kubelet_pods().await;
            claims.retain(|(claim, _)| {
                if may_be_used(context, claim, pods.as_ref()) {
                    self.unused_since.remove(&claim.key());
                    return true;
                }
                // A record may never be removed, so a claim that is unused from the first would
                // withhold its devices at every start.
                held.contains(claim)
                    && self.unused_since.entry(claim.key()).or_insert_with(Instant::now).elapsed()
                        < context.stale_after()
            });
        }
        let abandoned = claims.iter().filter(|(_, has_daemon)| !has_daemon);
        let abandoned = Vec::from_iter(abandoned.map(|(claim, _)| claim.clone()));
        if abandoned != held {
            let names = abandoned.iter().map(Claim::label);
            let claims = Vec::from_iter(names).join(",");
            info!(claims, "the claims that hold devices for a stopped instance have changed");
            context.store.set_of_other_instances(abandoned).await;
        }
        !claims.is_empty()
    }
}

fn may_be_used(context: &Context, claim: &Claim, pods: Option<&KubeletPods>) -> bool {
    // PodResources shows only the name of a claim, and that may be one of ours by now.
    let is_superseded = context.store.claims().iter().any(|own| {
        own.has_same_name(claim) && (own.uid != claim.uid || own.driver == claim.driver)
    });
    match claim.use_by(pods) {
        _ if is_superseded => false,
        ClaimUse::Listed(_) | ClaimUse::PodRemains(_) => true,
        // Without PodResources, the hold could never end.
        ClaimUse::Unknown => {
            context.node.layout.pod_resources_socket().parent().is_some_and(Path::exists)
        }
        ClaimUse::Unlisted | ClaimUse::Unused => false,
    }
}

/// Returns the claims of all other instances, each with whether its instance has a daemon. This
/// blocks.
fn read(layout: &Layout) -> Vec<(Claim, bool)> {
    let of_instance = |other: Layout| {
        let saved: SavedClaims =
            StatePaths::new(&other, Layout::CLAIMS_STATE).peek().unwrap_or_default();
        let has_daemon = other.has_daemon();
        saved.claims.into_iter().map(move |claim| (claim, has_daemon))
    };
    layout.other_instances().flat_map(of_instance).collect()
}
