//! This module finds out which claims each container of a claim's pods takes. The kubelet tells a
//! driver nothing about containers.

use std::collections::BTreeSet;

use k8s_openapi::api::resource::v1::{ResourceClaim, ResourceClaimConsumerReference};
use kube::ResourceExt;
use kube::api::GetParams;
use serde_json::Value;

use crate::client::{ApiClient, ApiError, pods_of};

/// The claims that one container takes, each by its name and with the one request that the container
/// names, if it does not take the whole claim. This is a stored format.
pub type ContainerClaims = BTreeSet<(String, Option<String>)>;

fn consumers(claim: &ResourceClaim) -> impl Iterator<Item = &ResourceClaimConsumerReference> {
    claim.status.iter().flat_map(|status| status.reserved_for.iter().flatten())
}

/// Returns the names of the pods that a claim is reserved for, and their UIDs.
pub fn pods(claim: &ResourceClaim) -> (Vec<String>, BTreeSet<String>) {
    let pods = consumers(claim).filter(|one| one.resource == "pods");
    pods.map(|one| (one.name.clone(), one.uid.clone())).unzip()
}

/// Returns what each container takes that uses `claim`. The set is empty if any of them is unknown.
pub async fn containers(
    api: &ApiClient,
    claim: &ResourceClaim,
) -> Result<BTreeSet<ContainerClaims>, ApiError> {
    let mut all = BTreeSet::new();
    let (name, namespace) = (claim.name_any(), claim.namespace().unwrap_or_default());
    let collection = pods_of(&namespace);
    for consumer in consumers(claim) {
        if consumer.resource != "pods" {
            return Ok(BTreeSet::new());
        }
        let request = collection.get(&consumer.name, &GetParams::default());
        match api.json("read the claim's pod", request).await {
            Ok(pod) if pod["metadata"]["uid"] == consumer.uid => all.extend(of_pod(&pod)),
            Ok(_) | Err(ApiError { code: Some(404), .. }) => {}
            Err(error) => return Err(error),
        }
    }
    all.retain(|claims| claims.iter().any(|(other, _)| *other == name));
    Ok(all)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn of_pod(pod: &Value) -> impl Iterator<Item = ContainerClaims> {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    let extended = &status["extendedResourceClaimStatus"];
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    // A claim that is made from a template has its name in the status.
    let claim_name = move |name: &Value| {
        let all = items(&spec["resourceClaims"]).chain(items(&status["resourceClaimStatuses"]));
        all.filter(|one| one["name"] == *name).find_map(|one| text(&one["resourceClaimName"]))
    };
    items(&spec["initContainers"]).chain(items(&spec["containers"])).map(move |container| {
        let named = items(&container["resources"]["claims"])
            .filter_map(|one| Some((claim_name(&one["name"])?, text(&one["request"]))));
        let by_limits = items(&extended["requestMappings"])
            .filter(|one| one["containerName"] == container["name"])
            .filter_map(|one| {
                Some((text(&extended["resourceClaimName"])?, text(&one["requestName"])))
            });
        named.chain(by_limits).collect()
    })
}
