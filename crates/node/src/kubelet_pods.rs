//! This module tells from PodResources whether a pod on this node still uses a DRA claim.

use std::fs;
use std::sync::Arc;

use crate::layout::Layout;
use crate::pod_resources::{Holders, PodResourcesClient};

/// The kubelet's pods at one moment.
#[derive(Debug)]
pub struct KubeletPods {
    holders: Arc<Holders>,
    /// Whether the list has all pods. After a restart, the kubelet lists only its static pods until
    /// the API server has answered it.
    pub is_complete: bool,
}

/// What the kubelet's pods show about one claim.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClaimUse {
    /// A container of the pod with this name has the claim.
    Listed(String),
    /// The pod with this name, for which the claim was prepared, is still there. It may have the
    /// claim in an init container, which PodResources leaves out.
    PodRemains(String),
    /// The list of pods is not complete.
    Unknown,
    /// The claim's pods were not recorded, and its namespace has pods that may have init
    /// containers.
    Unlisted,
    /// No pod has the claim.
    Unused,
}

impl KubeletPods {
    /// Asks PodResources now.
    pub async fn read(
        client: &PodResourcesClient,
        layout: &Layout,
        node_name: Option<&str>,
    ) -> Result<Self, String> {
        client.list().await?;
        Ok(Self::new(client.holders(), layout, node_name))
    }

    /// Interprets an answer of PodResources.
    pub fn new(holders: Arc<Holders>, layout: &Layout, node_name: Option<&str>) -> Self {
        // A static pod's name ends in that of its node, which is the host's name by default.
        let host_name = || fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let node = node_name.map_or_else(|| host_name().trim().to_lowercase(), str::to_owned);
        let suffix = format!("-{node}");
        let is_complete = holders.pods.iter().any(|(_, pod)| !pod.ends_with(&suffix))
            || fs::read_dir(layout.kubelet_root.join("pods"))
                .is_ok_and(|pod_dirs| pod_dirs.count() <= holders.pods.len());
        Self { holders, is_complete }
    }

    /// Returns the use of a claim that was prepared for `pods`.
    pub fn claim_use(&self, namespace: &str, name: &str, pods: &[String]) -> ClaimUse {
        let holders = self.holders.claims.get(&(namespace.to_owned(), name.to_owned()));
        let all = self.holders.pods.iter().filter(|(other, _)| other == namespace);
        let mut in_namespace = all.map(|(_, pod)| pod);
        if let Some(holder) = holders.and_then(|holders| holders.first()) {
            ClaimUse::Listed(holder.pod.clone())
        } else if let Some(pod) = in_namespace.clone().find(|pod| pods.contains(pod)) {
            ClaimUse::PodRemains(pod.clone())
        } else if !self.is_complete {
            ClaimUse::Unknown
        } else if pods.is_empty() && in_namespace.next().is_some() {
            ClaimUse::Unlisted
        } else {
            ClaimUse::Unused
        }
    }
}
