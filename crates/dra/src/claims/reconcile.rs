//! These background tasks look after the recorded claims between the kubelet's calls.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use devplug_node::ClaimSpec;
use devplug_node::state::RETRY_INTERVAL;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::prepare::release;
use super::{allocation, prepared};
use crate::context::Context;
use crate::record::Claim;

/// Rewrites each claim's CDI spec when its devices change, because a container that restarts gets
/// the spec as it is then. The spec is removed while a device is gone, since its device file may
/// pass to another device.
pub(crate) async fn keep_specs_current(context: Arc<Context>) -> Infallible {
    let (mut backends, layout) = (context.backends.subscribe(), &context.node.layout);
    loop {
        let _ = backends.changed().await;
        let Ok(mut guard) = context.store.lock().await else { continue };
        for claim in context.store.claims().iter().filter(|claim| claim.is_reset) {
            if prepared::are_backends_known(claim, &backends.borrow()) {
                let spec = prepared::build(claim, &backends.borrow(), layout)
                    .map(|prepared_claim| prepared_claim.spec);
                // A write that fails is tried again after the next scan.
                let _ = guard
                    .write(spec.unwrap_or_else(|_| ClaimSpec::new(layout, &claim.key())))
                    .await;
            }
        }
    }
}

/// Saves the record again if the removal of a claim could not be written at the time.
pub(crate) async fn keep_record_saved(context: Arc<Context>) -> Infallible {
    let (mut claims, mut leadership) =
        (context.store.watch_claims(), context.node.election.leadership());
    loop {
        let is_behind = match context.store.lock().await {
            Ok(mut guard) => !context.store.flush(&mut guard).await,
            Err(_) => false,
        };
        tokio::select! {
            _ = claims.changed() => {}
            _ = leadership.changed() => {}
            () = sleep(RETRY_INTERVAL), if is_behind => {}
        }
    }
}

/// Releases claims that have gone from the API, because a kubelet that has lost its own record
/// never unprepares them. A claim must be gone at two checks in a row, since a pod that was deleted
/// by force may still use it for a while.
pub(crate) async fn release_orphans(context: Arc<Context>) -> Infallible {
    let (mut settings, mut orphans) = (context.settings.subscribe(), BTreeSet::<String>::new());
    loop {
        let wait = settings.borrow_and_update().release_after;
        if timeout(wait, settings.changed()).await.is_ok() || !context.node.election.is_leader() {
            continue;
        }
        let earlier_orphans = std::mem::take(&mut orphans);
        let refused = context.store.refused().into_iter().map(|one| one.claim.key());
        let keys =
            BTreeSet::from_iter(context.store.claims().iter().map(Claim::key).chain(refused));
        for key in keys {
            let _claim_lock = context.store.lock_claim(key.clone()).await;
            let Some(claim) = find_orphan(&context, &key).await else { continue };
            if earlier_orphans.contains(&key) && release(&context, &key).await.is_ok() {
                context.store.set_refusal(&key, None);
                warn!(
                    claim,
                    "released a claim that is gone, and that the kubelet never unprepared"
                );
            } else {
                orphans.insert(key);
            }
        }
    }
}

/// Returns the namespace and name of a recorded or refused claim, if the claim has been deleted,
/// deallocated or allocated other devices.
async fn find_orphan(context: &Context, key: &str) -> Option<String> {
    let recorded = context.store.claims().iter().find(|one| one.key() == key).cloned();
    let mut refused = context.store.refused().into_iter().map(|one| one.claim);
    let claim = recorded.clone().or_else(|| refused.find(|one| one.key() == key))?;
    let found = context.api.claim(&claim.namespace, &claim.name, &claim.uid).await.ok()?;
    let is_gone = found.is_none_or(|found| {
        allocation::results(&found).is_none()
            || recorded.is_some_and(|recorded| allocation::has_other_devices(&found, &recorded))
    });
    is_gone.then(|| format!("{}/{}", claim.namespace, claim.name))
}
