//! This module follows one claim.

use std::convert::Infallible;

use backon::ExponentialBuilder;
use k8s_openapi::api::resource::v1::ResourceClaim;
use serde::Deserialize;

use crate::client::{ApiClient, claims_path};
use crate::object_watch::ObjectWatch;

/// Passes the claim of this name to `changed`, at first and after each change.
pub async fn follow<F: Future<Output = ()>>(
    api: &ApiClient,
    (namespace, name): (&str, &str),
    backoff: ExponentialBuilder,
    changed: impl Fn(ResourceClaim) -> F,
) -> Infallible {
    let watch = ObjectWatch::new(&claims_path(namespace), name);
    let mut stored = watch.stored.subscribe();
    let pass_on = async {
        loop {
            let _ = stored.changed().await;
            if let Some(claim) =
                watch.get().and_then(|json| ResourceClaim::deserialize(&*json).ok())
            {
                changed(claim).await;
            }
        }
    };
    tokio::select! {
        never = watch.run(api, backoff, drop) => never,
        never = pass_on => never,
    }
}
