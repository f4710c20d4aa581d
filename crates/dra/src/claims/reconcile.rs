//! What recorded claims need while the kubelet does not call.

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

/// A container that restarts gets the claim's spec as it is then. So that follows the devices, and is
/// taken away while one is gone: its node may be another's by now.
pub(crate) async fn keep_specs_true(context: Arc<Context>) -> Infallible {
    let (mut backends, layout) = (context.backends.subscribe(), &context.node.layout);
    loop {
        let _ = backends.changed().await;
        let Ok(mut guard) = context.store.lock().await else { continue };
        for claim in context.store.claims().iter().filter(|claim| claim.is_reset) {
            if prepared::is_known(claim, &backends.borrow()) {
                let spec = prepared::of(claim, &backends.borrow(), layout)
                    .map(|prepared_claim| prepared_claim.spec);
                // The next scan brings another try.
                let _ = guard
                    .write(spec.unwrap_or_else(|_| ClaimSpec::new(layout, &claim.key())))
                    .await;
            }
        }
    }
}

/// Saves the end of a claim that the disk did not take at the time.
pub(crate) async fn keep_record_saved(context: Arc<Context>) -> Infallible {
    let (mut claims, mut leadership) = (context.store.follow(), context.node.election.leadership());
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

/// A kubelet that has lost its own record never unprepares. A claim that has just gone from the API
/// may still be in use, though, by a pod that was deleted by force.
pub(crate) async fn release_orphans(context: Arc<Context>) -> Infallible {
    let (mut settings, mut suspects) = (context.settings.subscribe(), BTreeSet::<String>::new());
    loop {
        let wait = settings.borrow_and_update().release_after;
        if timeout(wait, settings.changed()).await.is_ok() || !context.node.election.is_leader() {
            continue;
        }
        let before = std::mem::take(&mut suspects);
        let refused = context.store.refused().into_iter().map(|one| one.claim.key());
        let keys =
            BTreeSet::from_iter(context.store.claims().iter().map(Claim::key).chain(refused));
        for key in keys {
            let _queue = context.store.queue(key.clone()).await;
            let Some(claim) = orphan(&context, &key).await else { continue };
            if before.contains(&key) && release(&context, &key).await.is_ok() {
                context.store.note(&key, None);
                warn!(
                    claim,
                    "released a claim that is gone, and that the kubelet never unprepared"
                );
            } else {
                suspects.insert(key);
            }
        }
    }
}

/// The name of the claim, recorded or refused, if the API no longer has it as we know it.
async fn orphan(context: &Context, key: &str) -> Option<String> {
    let recorded = context.store.claims().iter().find(|one| one.key() == key).cloned();
    let mut refused = context.store.refused().into_iter().map(|one| one.claim);
    let claim = recorded.clone().or_else(|| refused.find(|one| one.key() == key))?;
    let found = context.api.claim(&claim.namespace, &claim.name, &claim.uid).await.ok()?;
    let is_gone = found.is_none_or(|found| {
        allocation::results(&found).is_none()
            || recorded.is_some_and(|recorded| allocation::is_other(&found, &recorded))
    });
    is_gone.then(|| format!("{}/{}", claim.namespace, claim.name))
}
