//! These tests run DRA with the real scheduler, API server, kubelet and runtime.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use devplug_testkit::dra::Relay;
use devplug_testkit::{Daemon, FakeNvml, Gpus, Signal, eventually, eventually_eq, put_program};
use serde_json::{Value, json};

use crate::claims::{DRIVER, from_manual};
use crate::node::{Node, PF, QUICK, container, vf_config};

const FAR_PF: &str = "0000:5e:00.0";
const VF: [&str; 3] = ["0000:3b:02.0", "0000:5e:02.0", "0000:5e:02.1"];
const DPDK: &str = "dpdk.example.com";
const CLAIM: &str = "resourceClaimName";
const SHOW_VFS: &str = "echo $PCIDEVICE_EXAMPLE_COM_DPDK $(ls /dev/vfio)";

/// A node with the manual's config and classes, and two PCIe roots. Each root has a GPU. The first
/// has one VF and the second has two.
struct Machine {
    node: Node,
    nvml: FakeNvml,
    daemon: Daemon,
    /// The `kubectl proxy` process, for a relay that needs plain HTTP.
    proxy: Option<Child>,
}

impl Machine {
    fn new() -> Self {
        let node = Node::new(&["dev-root", "files-root", "kubeconfig"]);
        let nvml = node.rig.gpus(Gpus::TwoRoots);
        put_program(&node.rig.path("driver/usr/bin/nvidia-smi"), b"#!/bin/sh\necho smi\n");
        fs::create_dir_all("/dev/vfio").unwrap();
        node.rig.tree.pf(PF, "ens1f0", 0);
        node.rig.tree.pf(FAR_PF, "ens2f0", 1);
        for (pf, index, group) in [(PF, 0, 10), (FAR_PF, 0, 20), (FAR_PF, 1, 21)] {
            node.rig.tree.group(&node.rig.tree.vf(pf, index, Some("vfio-pci")), group);
        }
        for name in
            "nvidia0 nvidia1 nvidiactl nvidia-uvm vfio/vfio vfio/10 vfio/20 vfio/21".split(' ')
        {
            node.mknod(&format!("/dev/{name}"), "1:5");
        }
        let config = from_manual("toml", "[dra]")
            .replace("[backend.nvidia]", "[backend.nvidia]\ndriver_root = \"$RIG/driver\"")
            .replace("[backend.sriov]", &format!("[backend.sriov]\n{QUICK}\ndamping = \"0s\""));
        node.rig.config(&config);
        let class = from_manual("yaml", "kind: DeviceClass");
        node.apply(&class);
        node.apply(
            &class.replace(DPDK, "gpu.nvidia.com").replace("example.com/dpdk", "nvidia.com/gpu"),
        );
        let machine = Self { daemon: node.rig.daemon(), node, nvml, proxy: None };
        machine.expect_all();
        machine
    }

    #[track_caller]
    fn expect_all(&self) {
        self.expect_vfs(&VF);
    }

    #[track_caller]
    fn expect_vfs(&self, vfs: &[&str]) {
        let all = format!("{} {} {}", FakeNvml::uuid(0), FakeNvml::uuid(1), vfs.join(" "));
        self.expect_published(all.trim());
    }

    fn claims(&self) -> Value {
        self.rig.json(&["status"])["claims"].take()
    }

    fn delete(&self, what: &str) {
        self.lab(&["kubectl", "delete", what]);
    }

    /// Replaces the daemon with one that goes through a relay.
    fn relay(&mut self) -> Relay {
        let mut proxy = Command::new("kubectl");
        let proxy = self
            .proxy
            .insert(proxy.args(["proxy", "--port=0"]).stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(proxy.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let relay = self.rig.relay(line.rsplit(':').next().unwrap().parse().unwrap());
        self.daemon.stop(Signal::SIGTERM);
        let mut command = self.rig.command(&["run", "--log-format=json"]);
        command.env("KUBECONFIG", self.rig.path("kubeconfig"));
        self.daemon = Daemon::start(command);
        eventually_eq(true, || relay.watches() > 0);
        relay
    }
}

impl Deref for Machine {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for Machine {
    /// Deletes the pods while the daemon runs, because a pod ends only once its driver has
    /// answered.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("kubectl").args(["describe", "pods"]).status();
        }
        self.delete_pods();
        self.daemon.kill();
        let all = ["delete", "--all", "--timeout=60s", "resourceclaims,resourceslices"];
        let _ = Command::new("kubectl").args(all).output();
        self.proxy.as_mut().map(|proxy| (proxy.kill(), proxy.wait()));
    }
}

#[test]
fn a_claim_gets_a_gpu_and_a_vf_of_one_root_or_waits_until_there_is_such_a_pair() {
    let node = Machine::new();
    node.apply(&from_manual("yaml", "matchAttribute"));
    let template = ("resourceClaimTemplateName", "gpu-and-nic");
    let script =
        format!("echo $({SHOW_VFS}) $(ls /dev/nvidia[0-9]) $(nvidia-smi) $NVIDIA_VISIBLE_DEVICES");

    // With its VF taken, the first GPU is of no use.
    node.claim("taken", DPDK, &VF[..1]);
    node.claimant("taker", (CLAIM, "taken"), SHOW_VFS);
    node.expect_output("taker", "main", "0000:3b:02.0 10 vfio");
    node.claimant("first", template, &script);
    node.expect_output("first", "main", "0000:5e:02.0 20 vfio /dev/nvidia1 smi void");
    let info =
        format!("/var/run/k8s.cni.cncf.io/devinfo/dp/example.com-dpdk-{}-device.json", VF[1]);
    assert!(fs::read_to_string(info).unwrap().contains(VF[1]));

    // A GPU and a VF are free, but on different PCIe roots.
    node.claimant("second", template, &script);
    eventually("the scheduler's refusal", || {
        let state = node.pod("second", "{.status.phase} {.status.conditions[0].message}");
        let is_refused =
            state.starts_with("Pending") && state.contains("cannot allocate all claims");
        if is_refused { Ok(()) } else { Err(state) }
    });
    node.delete("pod/taker");
    node.expect_output("second", "main", "0000:3b:02.0 10 vfio /dev/nvidia0 smi void");

    node.nvml.xid(0, 79);
    node.expect_published(&format!("{} {}", FakeNvml::uuid(1), VF.join(" ")));
    assert!(node.daemon.records("refused").is_empty());
}

#[test]
fn a_killed_daemons_claim_is_released_by_the_next_and_its_device_is_used_again() {
    let mut node = Machine::new();
    node.claim("both", DPDK, &VF[1..]);
    let takes = |name: &str, claim: Value| {
        let mut one = container(name, json!({}), &format!("{SHOW_VFS}; exec sleep 9999"));
        one["resources"]["claims"] = json!([claim]);
        one
    };
    let containers = [
        takes("all", json!({ "name": "both" })),
        takes("one", json!({ "name": "both", "request": "r1" })),
    ];
    node.create(
        "old",
        json!({ "containers": containers, "resourceClaims": [{ "name": "both", CLAIM: "both" }] }),
    );
    node.expect_output("old", "all", "0000:5e:02.0,0000:5e:02.1 20 21 vfio");
    node.expect_output("old", "one", "0000:5e:02.1 21 vfio");
    assert_eq!(node.claims()[0]["holders"][0]["pod"], "old");

    // Kubelet 1.34 shows the health only if the pod calls the claim by the claim's own name.
    let health = || {
        node.pod(
            "old",
            "{.status.containerStatuses[0].allocatedResourcesStatus[*].resources[*].health}",
        )
    };
    eventually_eq("Healthy Healthy", health);
    node.rig.json(&["cordon", VF[2], "--reason=optics"]);
    eventually_eq("Healthy Unhealthy", health);
    node.rig.json(&["uncordon", VF[2]]);

    node.daemon.stop(Signal::SIGKILL);
    node.daemon = node.rig.daemon();
    node.daemon.expect_count("the slices are published", 1);
    assert_eq!(node.claims()[0]["name"], "both");
    node.claim("again", DPDK, &VF[2..]);
    node.claimant("new", (CLAIM, "again"), SHOW_VFS);
    node.delete("pod/old");
    node.expect_output("new", "main", "0000:5e:02.1 21 vfio");
    assert!(node.daemon.records("refused").is_empty());
    node.delete("pod/new");
    assert_eq!(node.claims(), json!([]));
}

#[test]
fn slices_come_back_whatever_happens_to_them_or_to_the_calls() {
    let mut node = Machine::new();
    let uids = |node: &Machine| {
        Vec::from_iter(node.slices().iter().map(|one| one["metadata"]["uid"].clone()))
    };
    let before = uids(&node);
    node.lab(&["restart-kubelet"]);
    eventually_eq(false, || uids(&node).iter().any(|uid| before.contains(uid)));
    node.expect_all();

    let name = format!("resourceslice/{}", node.slices()[1]["metadata"]["name"].as_str().unwrap());
    node.delete(&name);
    node.expect_all();
    let edit = r#"-p=[{ "op": "remove", "path": "/spec/devices/0" }]"#;
    node.lab(&["kubectl", "patch", &name, "--type=json", edit]);
    node.expect_all();

    node.lab(&["stop-api"]);
    node.rig.tree.remove_vf(FAR_PF, 1);
    node.daemon.expect_count("cannot keep the slices true", 1);
    node.lab(&["start-api"]);
    node.expect_vfs(&VF[..2]);
    assert_eq!(node.daemon.log().matches("ERROR").count(), 0);

    // The server already has what the next daemon wants, so that daemon writes nothing.
    let relay = node.relay();
    assert_eq!(relay.writes(), [""; 0]);
    relay.lose_reply("POST");
    node.delete(&name);
    node.expect_vfs(&VF[..2]);
    relay.lose_reply("PUT");
    node.rig.tree.remove_vf(FAR_PF, 0);
    node.expect_vfs(&VF[..1]);
    relay.before("PUT", move || {
        assert!(
            Command::new("kubectl")
                .args(["label", &name, "a=b"])
                .output()
                .unwrap()
                .status
                .success()
        );
    });
    node.rig.tree.carrier(PF, "ens1f0", false);
    node.expect_vfs(&[]);
    eventually_eq(json!(true), || node.rig.json(&["status"])["drivers"][0]["published"].take());
    assert_eq!(relay.writes(), ["POST", "PUT", "PUT", "PUT"]);
    let slices = node.slices();
    assert_eq!((slices.len(), &slices[1]["metadata"]["labels"]["a"]), (2, &json!("b")));
    assert_eq!(slices[1]["spec"]["driver"], DRIVER);

    // This shows that the rest of the cluster is back too, which the next test needs.
    node.claim("last", "gpu.nvidia.com", &[&FakeNvml::uuid(1)]);
    node.claimant("last", (CLAIM, "last"), "ls /dev/nvidia[0-9]");
    node.expect_output("last", "main", "/dev/nvidia1");
}

#[test]
fn a_reinstall_keeps_the_device_of_a_running_pod_and_frees_it_once_the_pod_has_gone() {
    let mut node = Machine::new();
    node.claim("old", DPDK, &VF[..1]);
    node.claimant("old", (CLAIM, "old"), SHOW_VFS);
    node.expect_output("old", "main", "0000:3b:02.0 10 vfio");
    node.daemon.stop(Signal::SIGTERM);
    // The kubelet still shows the claim after a restart, although it has no driver for it.
    node.lab(&["restart-kubelet"]);
    let refusal = || node.rig.run(&["clean"]).stderr;
    eventually_eq(true, || refusal().contains("pod default/old holds the claim old"));

    // Without `[dra]`, the chart gives the daemon neither credentials nor the plugin registry.
    let without_dra = |node: &Machine, instance: &str, resource: &str| {
        let config = node.rig.other_config("plugin.toml", &vf_config(resource, ""));
        let mut command = node.rig.command(&["run", "--log-format=json", &config, instance]);
        let root = node.rig.path("pod");
        fs::create_dir_all(&root).unwrap();
        let _ = symlink("/var/lib/kubelet/pod-resources", root.join("pod-resources"));
        command.env_remove("KUBECONFIG").env_remove("NODE_NAME").env("DEVPLUGD_KUBELET_ROOT", root);
        Daemon::start(command)
    };
    for (instance, resource) in
        [("--instance=next", "a.com/vf"), ("--instance=default", "b.com/vf")]
    {
        node.daemon = without_dra(&node, instance, resource);
        node.expect(resource, 2, 2);
        node.daemon.stop(Signal::SIGTERM);
    }

    node.lab(&["kubectl", "delete", "pod/old", "--force"]);
    node.delete("resourceclaim/old");
    // A pod that uses no device stands in for the daemon's own.
    node.create(
        "bystander",
        json!({ "containers": [container("main", json!({}), "exec sleep 9999")] }),
    );
    node.daemon = without_dra(&node, "--instance=default", "b.com/vf");
    node.expect("b.com/vf", 3, 3);
    eventually_eq(0, || node.rig.run(&["probe", "ready"]).status);
    node.daemon.stop(Signal::SIGTERM);

    for instance in ["next", "default"] {
        let outcome = node.rig.run(&["clean", "--instance", instance]);
        assert_eq!(outcome.status, 0, "{outcome:?}");
        assert!(
            !fs::exists(format!("/var/lib/kubelet/device-plugins/devplugd/{instance}")).unwrap()
        );
    }
    node.daemon = node.rig.daemon();
    node.claim("new", DPDK, &VF[..1]);
    node.claimant("new", (CLAIM, "new"), SHOW_VFS);
    node.expect_output("new", "main", "0000:3b:02.0 10 vfio");
}
