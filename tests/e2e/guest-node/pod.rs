//! This module runs pods, and commands in their containers.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use devplug_testkit::{eventually, eventually_eq};
use serde_json::{Value, json};

use crate::machine::sh;
use crate::node::{Node, PODS, api};

/// A pod whose container is a shell that reads a FIFO. A command thus runs with exactly what the
/// container was granted, and without the cost of `kubectl exec`.
pub struct Pod {
    pub name: &'static str,
    /// The directory that the container sees as `/io`.
    pub dir: PathBuf,
    commands: File,
}

impl Pod {
    /// Creates a pod with these limits. The scheduler may or may not find room for it.
    pub fn create(node: &Node, name: &'static str, limits: Value) -> Self {
        Self::create_with(node, name, json!({ "limits": limits }), json!({}))
    }

    /// Creates a pod that has the node's network, and the programs of `/share/pod-tools` in `/io`.
    pub fn with_tools(node: &Node, name: &'static str, limits: Value) -> Self {
        let pod = Self::create_with(
            node,
            name,
            json!({ "limits": limits }),
            json!({ "hostNetwork": true }),
        );
        sh(&format!("cp /share/pod-tools/* {}", pod.dir.display()));
        pod
    }

    /// Creates a pod with a claim from this ResourceClaimTemplate, which the pod calls `nic`.
    pub fn claiming(node: &Node, name: &'static str, template: &str) -> Self {
        let claims = json!([{ "name": "nic", "resourceClaimTemplateName": template }]);
        Self::create_with(
            node,
            name,
            json!({ "claims": [{ "name": "nic" }] }),
            json!({ "resourceClaims": claims }),
        )
    }

    /// `more` has further keys of the pod's spec.
    fn create_with(node: &Node, name: &'static str, resources: Value, more: Value) -> Self {
        let dir = node.rig.path(name);
        sh(&format!("mkdir {0}; mkfifo {0}/commands", dir.display()));
        // While this end is open for reading too, the FIFO keeps what no container has read yet.
        let commands = File::options().read(true).write(true).open(dir.join("commands")).unwrap();
        let main = json!({
            "name": "main", "image": "localhost/busybox:test", "imagePullPolicy": "Never",
            "command": ["sh", "/io/commands"], "resources": resources,
            "volumeMounts": [{ "name": "io", "mountPath": "/io" }],
        });
        let mut spec = json!({
            "containers": [main], "volumes": [{ "name": "io", "hostPath": { "path": dir } }],
            "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 1,
        });
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        api("POST", PODS, &json!({ "metadata": { "name": name }, "spec": spec }).to_string());
        Self { name, dir, commands }
    }

    /// Creates a pod, and waits until it runs.
    #[track_caller]
    pub fn start(node: &Node, name: &'static str, limits: Value) -> Self {
        let pod = Self::create(node, name, limits);
        pod.await_running(0);
        pod
    }

    pub fn object(&self) -> Value {
        api("GET", &format!("{PODS}/{}", self.name), "")
    }

    pub fn container(&self) -> Value {
        self.object()["status"]["containerStatuses"][0].clone()
    }

    /// Waits until the container runs, after this many restarts.
    #[track_caller]
    pub fn await_running(&self, restarts: u64) {
        eventually(&format!("{} to run", self.name), || {
            let status = self.object()["status"].take();
            let container = &status["containerStatuses"][0];
            let runs = container["state"]["running"].is_object();
            if runs && container["restartCount"] == restarts { Ok(()) } else { Err(status) }
        });
    }

    /// Waits until the scheduler has found no room for the pod.
    #[track_caller]
    pub fn await_unschedulable(&self) {
        eventually_eq("Unschedulable", || {
            self.object()["status"]["conditions"][0]["reason"].clone()
        });
    }

    /// Passes a line to the container's shell, and does not wait for it.
    pub fn send(&self, line: &str) {
        (&self.commands).write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Runs a script in the container. Returns what it printed, including its errors.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.send(&format!("({script}) >/io/partial 2>&1; mv /io/partial /io/output"));
        let output = eventually(script, || fs::read_to_string(self.dir.join("output")));
        fs::remove_file(self.dir.join("output")).unwrap();
        output.trim().to_owned()
    }

    /// Ends the container, and waits until the kubelet has started it again.
    #[track_caller]
    pub fn restart(&self) {
        let restarts = self.container()["restartCount"].as_u64().unwrap();
        self.send("exit");
        self.await_running(restarts + 1);
    }
}
