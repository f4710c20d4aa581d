//! These background tasks look after the recorded claims between the kubelet's calls.

use std::convert::Infallible;
use std::sync::Arc;

use devplug_host_files::ClaimSpec;
use devplug_node::state::RETRY_INTERVAL;
use tokio::time::sleep;

use super::{offers, prepared};
use crate::context::Context;
use crate::record::Claim;
use crate::store::ClaimStoreGuard;

/// Rewrites each claim's CDI spec when its devices change, because a container that restarts gets
/// the spec as it is then. The spec is removed while a device is gone, since its device file may
/// pass to another device.
pub(crate) async fn keep_specs_current(context: Arc<Context>) -> Infallible {
    let (mut backends, mut settings) = (context.backends.subscribe(), context.settings.subscribe());
    loop {
        tokio::select! {
            _ = backends.changed() => {}
            _ = settings.changed() => {}
        }
        let Ok(mut guard) = context.store.lock().await else { continue };
        // A write that fails is tried again after the next scan.
        let _ = rewrite_specs(&context, &mut guard, |_| true).await;
    }
}

/// Brings the CDI specs of the `chosen` claims up to date, as far as those have been prepared.
pub(super) async fn rewrite_specs(
    context: &Context,
    guard: &mut ClaimStoreGuard<'_>,
    chosen: impl Fn(&Claim) -> bool,
) -> Result<(), String> {
    let mut outcome = Ok(());
    for claim in context.store.claims().iter().filter(|claim| claim.is_reset && chosen(claim)) {
        if offers::are_known(claim, &context.backends.borrow()) {
            let none = |_| ClaimSpec::new(&context.node.layout, &claim.key());
            let spec = prepared::build(claim, context).map_or_else(none, |prepared| prepared.spec);
            outcome = outcome.and(guard.write(spec).await);
        }
    }
    outcome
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
