//! This module asks the kubelet whether a pod still depends on the instance's files.

use std::collections::BTreeSet;
use std::sync::Arc;

use devplug_daemon::Settings;
use devplug_host_files::KubeletDevices;
use devplug_inventory::HeldSlot;
use devplug_node::{ClaimUse, KubeletPods};

use super::records::Records;

/// A refusal names this many holds.
const MAX_NAMED: usize = 5;

/// Fails if a pod holds one of the instance's devices or claims, or if nothing can tell.
pub(super) async fn refuse_if_held(settings: &Settings, records: &Records) -> Result<(), String> {
    let unknown = |cause: &str| {
        format!("cannot tell whether pods hold devices: {cause}; --force cleans the node anyway")
    };
    let kubelet = match KubeletDevices::read(&settings.layout).await {
        Ok(kubelet) => kubelet,
        Err(_) if records.are_empty() => return Ok(()),
        Err(cause) => return Err(unknown(&cause)),
    };
    let holders = &kubelet.holders;
    let pods =
        KubeletPods::new(Arc::clone(holders), &settings.layout, settings.node_name.as_deref());
    let is_ours = |held: &HeldSlot| records.has_served(&held.0) || kubelet.names_our_files(held);

    let mut holds = BTreeSet::new();
    for ((resource, slot), containers) in holders.slots.iter().filter(|(held, _)| is_ours(held)) {
        holds.extend(containers.iter().map(|holder| {
            format!("pod {}/{} holds {slot} of {}", holder.namespace, holder.pod, resource.name)
        }));
    }
    for claim in records.claims.iter().flatten() {
        let (namespace, name) = (&claim.namespace, &claim.name);
        if let ClaimUse::Listed(pod) | ClaimUse::PodRemains(pod) =
            pods.claim_use(namespace, name, &claim.pods)
        {
            holds.insert(format!("pod {namespace}/{pod} holds the claim {name}"));
        }
    }
    if !holds.is_empty() {
        let mut named = Vec::from_iter(holds.iter().take(MAX_NAMED).cloned());
        named.extend(
            (holds.len() > MAX_NAMED).then(|| format!("and {} more", holds.len() - MAX_NAMED)),
        );
        return Err(format!("{}; delete the pods first, or use --force", named.join(", ")));
    }

    // The checkpoint keeps pods that have ended, so it counts only while the kubelet's list may
    // not.
    let has_claims = !records.claims.as_ref().is_ok_and(Vec::is_empty);
    if !pods.is_complete && (has_claims || kubelet.holds.iter().any(is_ours)) {
        return Err(unknown("the kubelet has not listed its pods since it started"));
    }
    match &records.claims {
        Err(cause) if !holders.claims.is_empty() => Err(unknown(cause)),
        _ => Ok(()),
    }
}
