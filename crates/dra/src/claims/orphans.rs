//! These background tasks release the claims that the kubelet never unprepares. That happens if it
//! has lost its own record, if another instance answered its call, or if it cannot reach the
//! driver.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::{Backoff, ClaimUse, KubeletPods};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::allocation;
use super::prepare::release;
use crate::context::Context;
use crate::record::Claim;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// What the API server and the kubelet say about a claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    InUse,
    Unknown,
    /// The claim has ended, as far as the one source that can tell knows.
    Gone,
    /// The claim has ended, and the kubelet confirms that no pod has it.
    GoneAndUnused,
}

/// Releases the claims that have already ended when this daemon starts, as after a reinstall. A
/// claim that this daemon has once seen in use is left to [`release_orphans`].
pub(crate) async fn release_stale(context: Arc<Context>) -> Infallible {
    let mut undecided = BTreeSet::from_iter(context.store.claims().iter().map(Claim::key));
    let mut backoff = Backoff::with_jitter(FIRST_RETRY, LONGEST_RETRY);
    while !undecided.is_empty() {
        context.is_releasing_stale.send_replace(true);
        let (pods, mut stale) = (context.kubelet_pods().await, Vec::new());
        for key in std::mem::take(&mut undecided) {
            let Some(claim) = context.store.claim(&key) else { continue };
            // The API server is asked last, so that an ordinary restart costs it nothing.
            let verdict = match claim.use_by(pods.as_ref()) {
                ClaimUse::Listed(_) => Verdict::InUse,
                ClaimUse::Unknown => Verdict::Unknown,
                _ => judge(&context, &claim, pods.as_ref()).await,
            };
            match verdict {
                Verdict::InUse => {}
                Verdict::Unknown | Verdict::Gone => drop(undecided.insert(key)),
                Verdict::GoneAndUnused => stale.push(key),
            }
        }
        if !stale.is_empty() {
            info!(claims = stale.len(), "an earlier daemon left claims that seem to have ended");
            sleep(context.stale_after()).await;
        }
        for key in stale {
            let _claim_lock = context.store.lock_claim(key.clone()).await;
            let Some(claim) = context.store.claim(&key) else { continue };
            match judge(&context, &claim, context.kubelet_pods().await.as_ref()).await {
                Verdict::InUse => {}
                Verdict::GoneAndUnused if release_orphan(&context, &claim).await => {}
                _ => drop(undecided.insert(key)),
            }
        }
        context.is_releasing_stale.send_replace(false);
        sleep(backoff.next_delay()).await;
    }
    std::future::pending().await
}

/// Releases claims that end while this daemon runs. A claim must be gone at two checks in a row,
/// since a pod that was deleted by force may still use it for a while.
pub(crate) async fn release_orphans(context: Arc<Context>) -> Infallible {
    let (mut settings, mut orphans) = (context.settings.subscribe(), BTreeSet::<String>::new());
    loop {
        let wait = settings.borrow_and_update().release_after;
        if timeout(wait, settings.changed()).await.is_ok() || !context.node.election.is_leader() {
            continue;
        }
        let earlier_orphans = std::mem::take(&mut orphans);
        let refused = || context.refusals.all().into_iter().map(|one| one.claim);
        let claims = context.store.claims();
        let keys = claims.iter().map(Claim::key).chain(refused().map(|one| one.key()));
        for key in BTreeSet::from_iter(keys) {
            let _claim_lock = context.store.lock_claim(key.clone()).await;
            let claim =
                context.store.claim(&key).or_else(|| refused().find(|one| one.key() == key));
            let Some(claim) = claim else { continue };
            let verdict = judge(&context, &claim, context.kubelet_pods().await.as_ref()).await;
            if matches!(verdict, Verdict::Gone | Verdict::GoneAndUnused)
                && !(earlier_orphans.contains(&key) && release_orphan(&context, &claim).await)
            {
                orphans.insert(key);
            }
        }
    }
}

/// Judges a recorded or refused claim. It has ended if it has been deleted, deallocated or
/// allocated other devices.
async fn judge(context: &Context, claim: &Claim, pods: Option<&KubeletPods>) -> Verdict {
    let usage = claim.use_by(pods);
    if matches!(usage, ClaimUse::Listed(_)) {
        return Verdict::InUse;
    }
    match context.api.claim(&claim.namespace, &claim.name, &claim.uid).await {
        Ok(Some(found))
            if allocation::results(&found).is_some()
                && (claim.devices.is_empty() || !allocation::has_other_devices(&found, claim)) =>
        {
            Verdict::InUse
        }
        Ok(_) if usage == ClaimUse::Unknown => Verdict::Gone,
        Ok(_) => Verdict::GoneAndUnused,
        Err(_) if context.settings.borrow().driver.is_some() => Verdict::Unknown,
        // Without `[dra]`, the daemon may never get to read a claim, so the kubelet alone decides.
        Err(_) => match usage {
            ClaimUse::Listed(_) | ClaimUse::PodRemains(_) => Verdict::InUse,
            ClaimUse::Unknown => Verdict::Unknown,
            ClaimUse::Unlisted => Verdict::Gone,
            ClaimUse::Unused => Verdict::GoneAndUnused,
        },
    }
}

/// Returns whether the claim was released, which only the leader can do.
async fn release_orphan(context: &Context, claim: &Claim) -> bool {
    let is_released = release(context, &claim.key()).await.is_ok();
    if is_released {
        context.refusals.set(&claim.key(), None).await;
        warn!(
            claim = claim.label(),
            "released a claim that is gone, and that the kubelet never unprepared"
        );
    }
    is_released
}
