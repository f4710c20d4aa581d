//! These tests send packets between pods, over VFs of the two PFs that are cabled together.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use devplug_testkit::{Daemon, Release, Signal, entry, eventually_eq};
use serde_json::{Value, json};

use crate::PATIENT;
use crate::machine::sh;
use crate::nic::Pf;
use crate::node::{Node, PODS, api, call};
use crate::pod::Pod;

const RESOURCES: [&str; 2] = ["example.com/left", "example.com/right"];
const REGISTERED: &str = "registered with the kubelet";

/// Returns the PCI address of the VF that the daemon granted, which must be the pod's only NIC.
fn vf(pod: &Pod) -> String {
    let granted = pod.run("echo $PCIDEVICE_EXAMPLE_COM_LEFT$PCIDEVICE_EXAMPLE_COM_RIGHT");
    let nics = pod.run("ls /sys/class/net; basename $(readlink /sys/class/net/eth0/device)");
    assert_eq!(nics, format!("eth0\nlo\n{granted}"));
    granted
}

/// Waits for a first reply, since a VF's link takes a moment to come up. Returns the peer's address.
fn reach(from: &Pod, to: &Pod) -> String {
    let address = to.object()["status"]["podIP"].as_str().unwrap().to_owned();
    eventually_eq("0", || from.run(&format!("ping -c1 -W1 {address} >/dev/null; echo $?")));
    address
}

/// Returns the sequence numbers of the pod's pings that were answered.
fn replies(pod: &Pod) -> BTreeSet<usize> {
    let log = fs::read_to_string(pod.dir.join("pings")).unwrap_or_default();
    let number = |line: &str| line.split_once(" seq=")?.1.split_once(' ')?.0.parse().ok();
    log.lines().filter_map(number).collect()
}

/// Two pods that ping each other ten times a second.
struct Traffic<'a> {
    node: &'a Node,
    pods: &'a [Pod; 2],
    first_state: Vec<Value>,
}

impl<'a> Traffic<'a> {
    fn start(node: &'a Node, pods: &'a [Pod; 2]) -> Self {
        for (from, to) in pods.iter().zip(pods.iter().rev()) {
            from.send(&format!("ping -i 0.1 {} >/io/pings 2>&1 &", reach(from, to)));
        }
        let mut traffic = Self { node, pods, first_state: Vec::new() };
        traffic.first_state = traffic.state();
        traffic
    }

    /// Returns all that would change if a pod or its container were replaced, or got another VF.
    fn state(&self) -> Vec<Value> {
        let state = |pod: &Pod| {
            let (object, container) = (pod.object(), pod.container());
            let grants = self.node.grants(&object["metadata"]["uid"]);
            assert_eq!(grants.len(), 1);
            json!([
                object["status"]["phase"],
                container["containerID"],
                container["state"],
                grants,
                vf(pod)
            ])
        };
        self.pods.iter().map(state).collect()
    }

    /// Waits for 20 more replies in each direction. Checks that none is missing since the start,
    /// and that the pods are as they were.
    #[track_caller]
    fn flows(&self, when: &str) {
        for (pod, before) in
            self.pods.iter().map(|pod| (pod, replies(pod).len())).collect::<Vec<_>>()
        {
            eventually_eq(true, || replies(pod).len() >= before + 20);
            let seen = replies(pod);
            let lost = Vec::from_iter((0..*seen.last().unwrap()).filter(|n| !seen.contains(n)));
            assert!(lost.is_empty(), "{when}, {} had lost the pings {lost:?}", pod.name);
            println!("{when}: {} has had {} replies, and lost none", pod.name, seen.len());
        }
        assert_eq!(self.state(), self.first_state, "{when}");
    }

    /// Checks that the node offers all VFs, that the daemon knows who holds which, and that packets
    /// still flow.
    #[track_caller]
    fn is_served(&self, when: &str) {
        for (pod, resource) in self.pods.iter().zip(RESOURCES) {
            self.node.expect(resource, 2, 2);
            eventually_eq([json!(vf(pod))], || {
                let devices = self.node.devices(resource).into_iter();
                let held = devices.filter(|device| device["holders"][0]["pod"] == pod.name);
                Vec::from_iter(held.map(|device| device["id"].clone()))
            });
        }
        self.flows(when);
    }
}

/// Gives each PF two VFs. Returns the PFs, and a config whose entries end with `rest`.
fn vfs(rest: &str) -> ([Pf; 2], String) {
    let pfs = [Pf::new(0), Pf::new(1)];
    let mut config = format!("[backend.sriov]\n{PATIENT}\n");
    for (pf, name) in pfs.iter().zip(RESOURCES) {
        pf.set_vfs(2);
        config += &entry(name, "sriov", &format!("match.pf_address = \"{}\"\n{rest}", pf.address));
    }
    (pfs, config)
}

fn serving(daemon: Daemon) -> Daemon {
    daemon.expect_count(REGISTERED, RESOURCES.len());
    daemon
}

#[test]
fn pods_lose_no_packet_through_an_upgrade_and_restarts_of_the_daemon_and_the_kubelet() {
    let (_pfs, config) = vfs("");
    let node = Node::new(&config);
    let release = Release::all().pop().unwrap().binary();
    let release = Path::new("/host").join(release.strip_prefix("/").unwrap());

    // This build admits one pod, and the last release admits the other.
    let mut daemon = serving(node.rig.daemon());
    let left = Pod::start(&node, "left", json!({ RESOURCES[0]: 1 }));
    assert!(daemon.stop(Signal::SIGTERM).success());
    node.expect(RESOURCES[1], 2, 0);
    let mut old = serving(node.rig.daemon_of(&release, &[]));
    node.expect(RESOURCES[1], 2, 2);
    let pods = [left, Pod::start(&node, "right", json!({ RESOURCES[1]: 1 }))];
    let traffic = Traffic::start(&node, &pods);
    traffic.flows("under the last release");

    daemon = serving(node.rig.daemon());
    traffic.flows("with both daemons");
    assert!(old.stop(Signal::SIGTERM).success());
    traffic.is_served("after the upgrade");

    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        // The node's allocatable count need not fall. A dial that timed out during the upgrade makes
        // the kubelet forget its client of the new daemon, so it misses that daemon's end.
        daemon.stop(signal);
        traffic.flows(&format!("with no daemon after {signal}"));
        daemon = serving(node.rig.daemon());
        traffic.is_served("after the daemon's restart");
    }

    sh("kubelet-service stop");
    traffic.flows("with no kubelet");
    sh("kubelet-service start");
    daemon.expect_count(REGISTERED, 2 * RESOURCES.len());
    // The kubelet admits a new pod only after it has readmitted the old ones.
    let third = Pod::start(&node, "third", json!({ RESOURCES[0]: 1 }));
    assert_ne!(vf(&third), vf(&pods[0]));
    reach(&third, &pods[1]);
    traffic.is_served("after the kubelet's restart");
}

#[test]
fn pods_get_vfs_by_claims_and_reach_each_other_over_them() {
    const DRIVER: &str = "devices.example.com";
    let (_pfs, config) = vfs("via = \"dra\"");
    let node = Node::new(&format!("dra.driver = \"{DRIVER}\"\n{config}"));
    let mut command = node.rig.command(&["run", "--log-format=json"]);
    command.env("KUBECONFIG", "/share/kubeconfig");
    let daemon = Daemon::start(command);
    daemon.expect_count("the slices are published", 1);
    let create = |collection: &str, name: &str, spec: Value| {
        let object = json!({ "metadata": { "name": name }, "spec": spec });
        call("POST", &format!("/apis/resource.k8s.io/v1/{collection}"), &object.to_string());
    };
    let pods = [("left", RESOURCES[0]), ("right", RESOURCES[1])].map(|(name, resource)| {
        let test = format!("device.attributes['k8s.cni.cncf.io'].resourceName == '{resource}'");
        create("deviceclasses", name, json!({ "selectors": [{ "cel": { "expression": test } }] }));
        let requests = json!([{ "name": "vf", "exactly": { "deviceClassName": name } }]);
        create(
            "namespaces/default/resourceclaimtemplates",
            name,
            json!({ "spec": { "devices": { "requests": requests } } }),
        );
        Pod::claiming(&node, name, name)
    });
    for pod in &pods {
        pod.await_running(0);
        let dir = "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/nic/vf";
        let metadata: Value =
            serde_json::from_str(&pod.run(&format!("tail -1 {dir}/{DRIVER}-metadata.json")))
                .unwrap();
        let attributes = &metadata["requests"][0]["devices"][0]["attributes"];
        assert_eq!(attributes["resource.kubernetes.io/pciBusID"]["string"], vf(pod));
    }
    let address = reach(&pods[0], &pods[1]);
    let pings = pods[0].run(&format!("ping -c20 -i0.1 -s1400 {address}"));
    assert!(pings.contains("20 packets received"), "{pings}");
    // A pod with a claim ends only while its driver runs.
    api("DELETE", PODS, "");
    eventually_eq(json!([]), || api("GET", PODS, "")["items"].take());
}
