//! This module runs many short pods, some of which a gap in the service would reject.

use devplug_testkit::eventually;
use serde_json::{Value, json};

use crate::node::{Node, container};

impl Node {
    /// Starts a short pod that is already bound to the node, so that the scheduler cannot delay it
    /// while `resource` is unavailable.
    pub fn create_bound(&self, name: &str, resource: &str) {
        let main = container("main", json!({ resource: 1 }), "true");
        self.create(
            name,
            json!({ "nodeName": "127.0.0.1", "restartPolicy": "Never", "containers": [main] }),
        );
    }

    pub fn pods(&self) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.lab(&["kubectl", "get", "pods", "-ojson"])).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Waits for all short pods to end. Returns the messages of those that failed.
    pub fn failures(&self) -> Vec<String> {
        eventually("the pods to end", || {
            let pods = self.pods();
            let rest = pods
                .iter()
                .filter(|pod| pod["spec"]["restartPolicy"] == "Never")
                .map(|pod| &pod["status"])
                .filter(|status| status["phase"] != "Succeeded");
            rest.map(|status| match status["phase"] == "Failed" {
                true => Ok(status["message"].to_string()),
                false => Err(status["phase"].clone()),
            })
            .collect()
        })
    }
}
