//! This module creates and reads DRA's objects on the lab's node.

use std::fs;
use std::process::Command;

use devplug_testkit::{eventually_eq, put};
use serde_json::{Value, json};

use crate::node::{Node, container};

pub const DRIVER: &str = "devices.example.com";

/// Returns the first code block of docs/dra.md in this language that contains `word`.
pub fn from_manual(language: &str, word: &str) -> String {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/dra.md")).unwrap();
    let start = format!("```{language}\n");
    let mut blocks = page.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.find(|block| block.contains(word)).unwrap().to_owned()
}

impl Node {
    pub fn apply(&self, objects: &str) {
        put(&self.rig.path("objects.yaml"), objects);
        self.lab(&["kubectl", "apply", "-f", self.rig.path("objects.yaml").to_str().unwrap()]);
    }

    pub fn slices(&self) -> Vec<Value> {
        let list = self.lab(&["kubectl", "get", "resourceslices", "-ojson"]);
        serde_json::from_value(serde_json::from_str::<Value>(&list).unwrap()["items"].take())
            .unwrap()
    }

    /// Waits until the ResourceSlices have these IDs, in order.
    #[track_caller]
    pub fn expect_published(&self, ids: &str) {
        let path = "-ojsonpath={.items[*].spec.devices[*].attributes.id.string}";
        eventually_eq(ids, || self.lab(&["kubectl", "get", "resourceslices", path]));
    }

    /// Creates a ResourceClaim with a request `r<N>` for each of these devices of a class.
    pub fn claim(&self, name: &str, class: &str, ids: &[&str]) {
        let request = |(number, id): (usize, &&str)| {
            let selector = json!({ "cel": { "expression": format!("device.attributes['{DRIVER}'].id == '{id}'") } });
            json!({ "name": format!("r{number}"), "exactly": { "deviceClassName": class, "selectors": [selector] } })
        };
        let spec = json!({ "devices": { "requests": Vec::from_iter(ids.iter().enumerate().map(request)) } });
        let claim = json!({ "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": { "name": name }, "spec": spec });
        self.apply(&claim.to_string());
    }

    /// Creates a pod that runs `script` and then waits. `claim` names its ResourceClaim or its
    /// ResourceClaimTemplate.
    pub fn claimant(&self, name: &str, (source, claim): (&str, &str), script: &str) {
        let mut main = container("main", json!({}), &format!("{script}; exec sleep 9999"));
        main["resources"]["claims"] = json!([{ "name": "it" }]);
        self.create(
            name,
            json!({ "containers": [main], "resourceClaims": [{ "name": "it", source: claim }] }),
        );
    }

    /// Waits until a pod's container has printed `text`.
    #[track_caller]
    pub fn expect_output(&self, pod: &str, container: &str, text: &str) {
        eventually_eq(text, || {
            let output =
                Command::new("kubectl").args(["logs", pod, "-c", container]).output().unwrap();
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap().trim().to_owned()
        });
    }
}
