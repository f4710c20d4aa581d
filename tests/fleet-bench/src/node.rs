//! This module simulates a node with eight GPUs and one pod. Only its report is made up: the
//! reporter is the daemon's.

use std::sync::Arc;

use devplug_inventory::label::BackendLabels;
use devplug_k8s::report::{
    BackendSummary, DeviceGroup, Identity, NodeReport, PodName, PodProblem, RETRY_DELAYS,
    ReportSettings, Reporter, ResourceSummary, Writes,
};
use devplug_node::Backoff;
use serde_json::{Value, json};
use tokio::sync::watch;

const GPUS: &str = "nvidia.com/gpu";
/// This is about as many labels as the NVIDIA backend gives.
const LABELS: usize = 28;

pub struct Node {
    name: String,
    reporter: Arc<Reporter>,
    reports: watch::Sender<Option<Arc<NodeReport>>>,
    writes: Writes,
}

/// Returns the Node and its Pod. The Node lists images, which are most of a real one's size.
pub fn objects(name: &str) -> [Value; 2] {
    let image = |n: usize| json!({ "names": [format!("example.com/image-{n}@sha256:{n:064}")], "sizeBytes": 1 << 28 });
    let node = json!({
        "apiVersion": "v1", "kind": "Node", "metadata": { "name": name },
        "status": { "images": Vec::from_iter((0..50).map(image)) },
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "namespace": "default" },
        "spec": {
            "nodeName": name, "tolerations": [{ "operator": "Exists" }],
            "containers": [{ "name": "main", "image": "example.com/image-0" }],
        },
    });
    [node, pod]
}

impl Node {
    pub fn start(name: String) -> Self {
        let identity = Identity {
            node: name.clone(),
            instance: "default".into(),
            is_running: Box::new(|_: &str| false),
        };
        let settings = ReportSettings {
            labels: true,
            events: true,
            condition: true,
            node_devices: true,
            max_evicting_nodes: 10,
        };
        let (backoff, writes) =
            (Backoff::with_jitter(RETRY_DELAYS.0, RETRY_DELAYS.1).policy(), Writes::default());
        let reporter = Arc::new(Reporter::new(identity, settings, backoff, writes.clone()));
        let node = Self {
            name,
            reporter: Arc::clone(&reporter),
            reports: watch::Sender::default(),
            writes,
        };
        node.set_broken(false);
        let reports = node.reports.subscribe();
        tokio::spawn(async move { reporter.run(reports).await });
        node
    }

    /// Makes the pod's GPU fail, or recover.
    pub fn set_broken(&self, is_broken: bool) {
        let pod = PodName { namespace: "default".into(), name: self.name.clone() };
        let failed = is_broken.then(|| DeviceGroup {
            backend: "nvidia".into(),
            resource: Some(GPUS.into()),
            reason: "XID 79: it has fallen off the bus".into(),
            devices: vec!["GPU-00000000-5e1f-4c3a-9b7d-0123456789ab".into()],
            pods: [pod.clone()].into(),
        });
        let labels =
            (0..LABELS).map(|n| (format!("{GPUS}.label-{n}"), "value".to_owned())).collect();
        let pod_problem = |devices: DeviceGroup| PodProblem { pod, devices, eviction: None };
        let report = NodeReport {
            is_complete: true,
            labels: [("nvidia".into(), BackendLabels { labels, is_complete: true })].into(),
            backends: vec![BackendSummary { name: "nvidia".into(), status: "ok", reason: None }],
            resources: vec![ResourceSummary {
                name: GPUS.into(),
                devices: 8,
                capacity: 8,
                allocatable: 8 - usize::from(is_broken),
            }],
            pod_problems: Vec::from_iter(failed.clone().map(pod_problem)),
            unhealthy: Vec::from_iter(failed),
            config_digest: "0123456789".into(),
            observed_generation: Some(1),
            ..NodeReport::default()
        };
        self.reports.send_replace(Some(report.into()));
    }

    /// Returns how many writes of each kind the reporter has begun.
    pub fn writes(&self) -> [u64; 4] {
        ["labels", "condition", "node_devices", "events"]
            .map(|object| self.writes.get_or_create(&[("object", object)]).get())
    }

    /// Returns whether every watch is open, and every writer's last round succeeded.
    pub fn is_synced(&self) -> bool {
        self.reporter.obstacles().values().all(Option::is_none)
    }
}
