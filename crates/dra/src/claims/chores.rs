//! What recorded claims need while the kubelet does not call.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use devplug_kubelet::ClaimSpec;
use tokio::time::timeout;
use tracing::warn;

use super::{handout, release};
use crate::front::Shared;

/// A container that restarts gets the claim's spec as it is then. So that follows the devices, and is
/// taken away while one is gone: its node may be another's by now.
pub(crate) async fn keep_specs_true(shared: Arc<Shared>) -> Infallible {
    let (mut stocks, layout) = (shared.stocks.subscribe(), shared.kubelet.layout());
    loop {
        let _ = stocks.changed().await;
        let Ok(_desk) = shared.book.desk().await else { continue };
        for claim in shared.book.claims().iter().filter(|claim| claim.is_reset) {
            if handout::is_known(claim, &stocks.borrow()) {
                let spec = handout::of(claim, &stocks.borrow(), layout).map(|handout| handout.spec);
                // The next scan brings another try.
                let _ = spec.unwrap_or_else(|_| ClaimSpec::new(layout, &claim.key())).write().await;
            }
        }
    }
}

/// A kubelet that has lost its own record never unprepares. A claim that has just gone from the API
/// may still be in use, though, by a pod that was deleted by force.
pub(crate) async fn release_orphans(shared: Arc<Shared>) -> Infallible {
    let (mut settings, mut suspects) = (shared.settings.subscribe(), BTreeSet::<String>::new());
    loop {
        let wait = settings.borrow_and_update().release_after;
        if timeout(wait, settings.changed()).await.is_ok() || !*shared.kubelet.serving().borrow() {
            continue;
        }
        let before = std::mem::take(&mut suspects);
        for claim in shared.book.claims().iter() {
            let _queue = shared.book.queue(claim.key()).await;
            let found = shared.api.claim(&claim.namespace, &claim.name, &claim.uid).await;
            if !found.is_ok_and(|found| found.and_then(|one| one.status?.allocation).is_none()) {
                continue;
            }
            suspects.insert(claim.key());
            if before.contains(&claim.key())
                && release(&shared, &claim.key()).await.is_ok_and(|was| was)
            {
                let claim = format!("{}/{}", claim.namespace, claim.name);
                warn!(
                    claim,
                    "released a claim that is gone, and that the kubelet never unprepared"
                );
            }
        }
    }
}
