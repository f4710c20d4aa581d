//! This module controls the node in the guest, and reads it through the API server.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use devplug_testkit::{Rig, eventually_eq};
use serde_json::Value;

use crate::machine;

/// The address at which the guest reaches the loopback interface of QEMU's network namespace.
pub const OUTSIDE: &str = "10.0.2.2";
pub const PODS: &str = "namespaces/default/pods";
const PLUGIN_DIR: &str = "/var/lib/kubelet/device-plugins";

/// Calls the core API.
#[track_caller]
pub fn api(method: &str, path: &str, body: &str) -> Value {
    call(method, &format!("/api/v1/{path}"), body)
}

/// Calls the API server through `kubectl proxy`, since kubectl itself is slow to start in the guest.
#[track_caller]
pub fn call(method: &str, path: &str, body: &str) -> Value {
    let (mut stream, mut reply) = (TcpStream::connect((OUTSIDE, 8001)).unwrap(), String::new());
    let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
    let request = format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n\r\n{body}");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 2"), "{method} {path}: {reply}");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

/// The node, as one test uses it. Dropping this value deletes the test's pods and saved state.
pub struct Node {
    pub rig: Rig,
}

impl Node {
    /// Returns a node whose daemons have this config, the real hardware and the real kubelet.
    pub fn new(config: &str) -> Self {
        let rig = machine::rig().with_real(&[
            "plugin-dir",
            "kubelet-root",
            "cdi-dir",
            "container-log-dir",
        ]);
        rig.config(config);
        Self { rig }
    }

    /// Waits for the resource's capacity and allocatable count in the Node object.
    #[track_caller]
    pub fn expect(&self, resource: &str, capacity: u32, allocatable: u32) {
        eventually_eq([capacity, allocatable].map(|count| count.to_string()), || {
            let status = &api("GET", &format!("nodes/{}", Rig::NODE), "")["status"];
            ["capacity", "allocatable"]
                .map(|kind| status[kind][resource].as_str().unwrap_or("0").to_owned())
        });
    }

    /// Returns the device IDs of each of the kubelet's grants to the pod with this UID. The replies
    /// are left out, because the kubelet writes their maps in a new order each time.
    pub fn grants(&self, uid: &Value) -> Vec<Value> {
        let text = fs::read(format!("{PLUGIN_DIR}/kubelet_internal_checkpoint")).unwrap();
        let checkpoint: Value = serde_json::from_slice(&text).unwrap();
        let entries = checkpoint["Data"]["PodDeviceEntries"].as_array().unwrap();
        let own = entries.iter().filter(|entry| entry["PodUID"] == *uid);
        own.map(|entry| entry["DeviceIDs"].clone()).collect()
    }

    /// Returns the daemon's status of each device of the resource.
    pub fn devices(&self, resource: &str) -> Vec<Value> {
        let status = self.rig.json(&["status"]);
        let resources = status["resources"].as_array().unwrap();
        let found = resources.iter().find(|one| one["name"] == resource).unwrap();
        found["devices"].as_array().unwrap().clone()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for event in api("GET", "events", "")["items"].as_array().unwrap() {
                eprintln!("{}: {}", event["involvedObject"]["name"], event["message"]);
            }
        }
        api("DELETE", PODS, "");
        eventually_eq(0, || api("GET", PODS, "")["items"].as_array().unwrap().len());
        let _ = fs::remove_dir_all(format!("{PLUGIN_DIR}/devplugd"));
    }
}
