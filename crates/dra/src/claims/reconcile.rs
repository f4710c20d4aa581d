//! These background tasks look after the recorded claims between the kubelet's calls.

use std::convert::Infallible;
use std::sync::Arc;

use devplug_host_files::ClaimSpec;
use devplug_node::state::RETRY_INTERVAL;
use tokio::time::sleep;

use super::prepared;
use crate::context::Context;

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
