//! This module reads what `[cluster]` reports, as an admin does with kubectl.

use std::process::Command;

use serde_json::Value;

use crate::node::Node;

pub const NAME: &str = devplug_testkit::Rig::NODE;
const CRDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/crds");

/// Runs kubectl directly, which is quicker than through the lab's script.
#[track_caller]
pub fn kubectl(args: &[&str]) -> String {
    let output = Command::new("kubectl").args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Returns an object, or null if it does not exist.
fn get(kind: &str, name: &str) -> Value {
    serde_json::from_str(&kubectl(&["get", kind, name, "--ignore-not-found", "-ojson"]))
        .unwrap_or_default()
}

impl Node {
    pub fn define_node_devices(&self) {
        kubectl(&["apply", "--server-side", "--force-conflicts", "-f", CRDS]);
        kubectl(&["wait", "--for=condition=Established", "crd/nodedevices.devplugd.io"]);
    }

    pub fn label(&self, key: &str) -> Value {
        get("node", NAME)["metadata"]["labels"][key].take()
    }

    /// Returns the condition `DevicesHealthy`, or null.
    pub fn condition(&self) -> Value {
        let node = get("node", NAME);
        let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
        conditions.find(|one| one["type"] == "DevicesHealthy").cloned().unwrap_or_default()
    }

    pub fn node_devices(&self) -> Value {
        get("nodedevices", NAME)
    }

    /// Returns our Events on an object, each as `reason: note`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let selector = format!(
            "--field-selector=reportingController=devplugd.io/devplugd,regarding.name={name}"
        );
        let template = r#"-ojsonpath={range .items[*]}{.reason}: {.note}{"\n"}{end}"#;
        let mut events = Vec::from_iter(
            kubectl(&["get", "events.events.k8s.io", &selector, template])
                .lines()
                .map(String::from),
        );
        events.sort();
        events
    }

    pub fn delete_events(&self) {
        let all = "/apis/events.k8s.io/v1/namespaces/default/events";
        kubectl(&["delete", "--raw", all]);
    }
}
