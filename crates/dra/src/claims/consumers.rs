//! This module keeps track of which containers use a claim, since its environment variables depend on
//! what else they take.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_k8s::claims::{self, ContainerClaims};
use devplug_node::Backoff;
use futures_util::future::join_all;
use k8s_openapi::api::resource::v1::ResourceClaim;
use tokio::time::sleep;
use tracing::debug;

use super::reconcile::rewrite_specs;
use crate::context::Context;
use crate::error::ClaimError;
use crate::record::{Claim, ClaimDevice};

const FEATURE: &str = "MergedVariables";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Returns the value for the `containers` of a claim's record.
pub(super) async fn containers(
    context: &Context,
    found: &ResourceClaim,
) -> Result<BTreeSet<ContainerClaims>, String> {
    match claims::containers(&context.api, found).await {
        Ok(all) => {
            context.limitations.clear(FEATURE);
            Ok(all)
        }
        // An account that was made for an earlier release may not read pods.
        Err(failure) if failure.is_forbidden() => {
            let message = "the daemon may not get pods, so a container with two claims of one resource sees only one in its variables";
            context.limitations.set(FEATURE, message.to_owned(), true);
            Ok(BTreeSet::new())
        }
        Err(failure) => Err(failure.reason),
    }
}

/// Follows the claims whose variables may list another claim's devices, and that more pods may come
/// to share. The kubelet does not prepare a claim again for those pods.
pub(crate) async fn follow_consumers(context: Arc<Context>) -> Infallible {
    let followed = |all: &[Claim]| {
        let open = all.iter().filter(|one| one.is_combined() && one.pod_claim_name.is_none());
        BTreeSet::from_iter(open.map(|one| (one.key(), one.namespace.clone(), one.name.clone())))
    };
    let (mut recorded, context) = (context.store.watch_claims(), &*context);
    let mut leadership = context.node.election.leadership();
    loop {
        let _ = leadership.wait_for(|is_leader| *is_leader).await;
        let current = followed(&recorded.borrow_and_update());
        let watches = current.iter().map(|(key, namespace, name)| {
            let backoff = || Backoff::with_jitter(FIRST_RETRY, LONGEST_RETRY);
            claims::follow(
                &context.api,
                (namespace, name),
                backoff().policy(),
                move |found| async move {
                    let mut backoff = backoff();
                    while let Err(error) = update(context, key, &found).await {
                        debug!(?error, "cannot record the new pods of a claim");
                        sleep(backoff.next_delay()).await;
                    }
                },
            )
        });
        tokio::select! {
            _ = join_all(watches), if !current.is_empty() => {}
            _ = recorded.wait_for(|all| followed(all) != current) => {}
            _ = leadership.wait_for(|is_leader| !is_leader) => {}
        }
    }
}

async fn update(context: &Context, key: &str, found: &ResourceClaim) -> Result<(), ClaimError> {
    let _claim_lock = context.store.lock_claim(key.to_owned()).await;
    let (pods, uids) = claims::pods(found);
    let is_outdated =
        |one: &Claim| Some(&one.uid) == found.metadata.uid.as_ref() && one.pod_uids != uids;
    let Some(mut claim) = context.store.claim(key).filter(is_outdated).filter(|_| !pods.is_empty())
    else {
        return Ok(());
    };
    let outcome = containers(context, found)
        .await
        .map(|all| (claim.pods, claim.pod_uids, claim.containers) = (pods, uids, all));
    if outcome.is_err() {
        // Until the new pods are known, any of them may have a container with only one request.
        let alone = |one: &ClaimDevice| [(claim.name.clone(), Some(one.request.clone()))].into();
        claim.containers.extend(claim.devices.iter().map(alone));
    }
    let mut transaction = context.store.begin().await?;
    transaction.add(claim).await?;
    rewrite_specs(context, &mut transaction.guard, |one| one.key() == key).await?;
    Ok(outcome?)
}
