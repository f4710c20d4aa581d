//! These tests check that the image loads a fake NVML from the host, and from where NVIDIA's
//! operator mounts a driver.

use std::fs;
use std::process::Command;

use devplug_testkit::{FakeNvml, Gpus, entry, eventually, eventually_eq, put};
use serde_json::json;

use crate::node::Node;
use crate::release::{CHECKOUT, Release};

const GPUS: &str = "nvidia.com/gpu";

/// A bind mount in the node's own namespace, which is unmounted when this value is dropped.
struct Mounted(&'static str);

impl Mounted {
    fn new(node: &Node, from: &str, at: &'static str) -> Self {
        node.lab(&[
            "exec",
            "mount",
            "--mkdir",
            "--bind",
            node.rig.path(from).to_str().unwrap(),
            at,
        ]);
        Self(at)
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let _ = Command::new("umount").args(["--lazy", self.0]).status();
    }
}

/// Returns a node on which each card's device file is `/dev/zero` under another name.
fn node_with(cards: u32) -> Node {
    let node = Node::new(&[]);
    for name in (0..cards).map(|card| card.to_string()).chain(["ctl".into(), "-uvm".into()]) {
        node.mknod(&format!("/dev/nvidia{name}"), "1:5");
    }
    node
}

#[test]
fn a_driver_on_the_host_reaches_a_pod_through_cdi() {
    let node = node_with(2);
    node.import_glibc_image();
    let nvml = FakeNvml::new(&node.rig.path("lib64"), 2);
    nvml.install_version(".", FakeNvml::VERSION);
    // The node still needs its dynamic loader, which the mount below would hide.
    node.lab(&["exec", "cp", "-a", "/usr/lib64/.", node.rig.path("lib64").to_str().unwrap()]);
    let _driver = Mounted::new(&node, "lib64", "/usr/lib64");
    let config = fs::read_to_string(format!("{CHECKOUT}/deploy/samples/gpu.toml")).unwrap();
    let release = Release::new(&node, "gpu").install(&config);
    node.expect(GPUS, 2, 2);
    let script = "echo $(load libcuda.so.1) $(head -qc1 /dev/nvidia[0-9] | wc -c)";
    eventually_eq("loaded 1\n", node.observe_in("glibc", json!({ GPUS: 1 }), script));
    release.expect_no_complaint();

    nvml.xid(0, 79);
    nvml.xid(1, 79);
    node.expect(GPUS, 2, 0);
    assert_eq!(release.exec(&["probe", "live"]), "live");
    assert!(release.exec(&["probe", "ready"]).starts_with("ready"));
}

/// The test plays the operator's part.
#[test]
fn the_operators_preset_follows_its_label_its_ready_file_and_a_driver_that_is_mounted_later() {
    let node = node_with(4);
    node.rig.gpus(Gpus::BridgedPairs);
    let mut release = Release::new(&node, "operator");
    release.args = vec!["-f".into(), "deploy/chart/presets/gpu-operator.yaml".into()];
    release.upgrade();
    let label = |value: &str| {
        let label = format!("nvidia.com/gpu.deploy.device-plugin={value}");
        node.lab(&["kubectl", "label", "node", "--all", "--overwrite", &label])
    };
    label("true");
    eventually_eq(true, || {
        release.get("pods").iter().any(|pod| pod["status"]["phase"] == "Running")
    });
    eventually_eq(true, || release.log().contains("toolkit-ready"));

    let _driver = Mounted::new(&node, "driver", "/run/nvidia/driver");
    let findings = "NVIDIA_DRIVER_ROOT=/run/nvidia/driver\nNVIDIA_DEV_ROOT=/\n";
    put("/run/nvidia/validations/driver-ready".as_ref(), findings);
    put("/run/nvidia/validations/toolkit-ready".as_ref(), "");
    node.expect(GPUS, 4, 4);
    // The lab's runtime is set up as the operator does from 25.10: with CDI, and no toolkit.
    node.import_glibc_image();
    let script = "echo $NVIDIA_VISIBLE_DEVICES $(ls /dev/nvidia[0-9] | wc -l) $(load libcuda.so.1)";
    eventually_eq("void 1 loaded\n", node.observe_in("glibc", json!({ GPUS: 1 }), script));
    release.await_rollout();
    release.expect_no_complaint();

    let awaited =
        || release.kubectl(&["get", "pods", "-lapp=nvidia-device-plugin-daemonset", "-oname"]);
    assert_ne!(awaited(), "");
    label("paused-for-driver-upgrade");
    eventually_eq("", awaited);
}

#[test]
fn a_client_of_mps_outlives_an_upgrade_of_the_release() {
    let node = node_with(2);
    node.rig.gpus(Gpus::TwoRoots).install_mps();
    node.import_glibc_image();
    let _driver = Mounted::new(&node, "driver", "/run/driver");
    let config = "[backend.nvidia]\ndriver_root = \"/run/driver\"\n".to_owned()
        + &entry(GPUS, "nvidia", "replicas = 4\ncdi = true\noptions.mps = true");
    let mut release = Release::new(&node, "mps").install(&config);
    node.expect(GPUS, 8, 8);
    let script = "nvidia-cuda-mps-control client; echo ended";
    let seen = node.observe_in("glibc", json!({ GPUS: 1 }), script);
    eventually_eq("shared 25.0\n", seen);

    release.await_available();
    let first = release.pod()["metadata"]["uid"].clone();
    release.values["env"] = json!({ "CHANGED": "1" });
    release.upgrade();
    release.await_rollout();
    assert_ne!(release.pod()["metadata"]["uid"], first);
    assert_eq!((seen().as_str(), node.counts(GPUS)), ("shared 25.0\n", (8, 8)));

    release.kubectl(&["delete", "pods", "-lapp.kubernetes.io/name=devplugd-mps"]);
    eventually_eq("shared 25.0\nended\n", seen);
    let modes = || fs::read_to_string("/run/nvidia/mps/modes").unwrap();
    eventually_eq((2, 6), || {
        (modes().matches("DEFAULT").count(), modes().matches("EXCLUSIVE").count())
    });
    node.expect(GPUS, 8, 8);
}

/// This test prints the figures of docs/chart.md.
#[test]
fn a_large_node_fits_the_charts_request_for_memory() {
    let node = node_with(8);
    node.rig.gpus(Gpus::Switched8);
    let _driver = Mounted::new(&node, "driver", "/run/driver");
    for n in 0..8 {
        let pf = format!("0000:{:02x}:00.0", 0x60 + 2 * n);
        node.rig.tree.pf(&pf, &format!("ens{n}"), 0);
        (0..128).for_each(|index| drop(node.rig.tree.vf(&pf, index, Some("iavf"))));
    }
    let config =
        "[backend.nvidia]\ndriver_root = \"/run/driver\"\n[backend.udev]\n[backend.sriov]\n"
            .to_owned()
            + &entry("example.com/{pf_name}", "sriov", "");
    let release = Release::new(&node, "large").with_made_up_sysfs(true).install(&config);
    node.expect(GPUS, 8, 8);
    (0..8).for_each(|n| node.expect(&format!("example.com/ens{n}"), 128, 128));

    // These are the kubelet's own figures, as `kubectl top` shows them, over at least a minute.
    let sample = || {
        let text = node.lab(&[
            "kubectl",
            "get",
            "--raw",
            "/metrics/resource",
            "--server=https://127.0.0.1:10250",
        ]);
        let read = |metric: &str| {
            let line = text
                .lines()
                .find(|line| line.starts_with(metric) && line.contains("pod=\"large-"))?;
            let mut numbers = line.split(' ').skip(1).map(|number| number.parse::<f64>().unwrap());
            numbers.next().zip(numbers.next())
        };
        read("container_cpu_usage_seconds_total")
            .zip(read("container_memory_working_set_bytes"))
            .ok_or(())
    };
    let ((_, started), _) = eventually("a sample", sample);
    let after = |ms: f64| {
        eventually("a later sample", || {
            sample().and_then(|s| if s.0.1 > ms { Ok(s) } else { Err(()) })
        })
    };
    let ((before, from), _) = after(started);
    let ((cpu, to), (bytes, _)) = after(from + 60_000.0);
    let mebibytes = bytes / f64::from(1 << 20);
    println!("working set {mebibytes:.0} MiB, CPU {:.0}m", (cpu - before) / (to - from) * 1e6);
    let pod = release.pod();
    let request = pod["spec"]["containers"][0]["resources"]["requests"]["memory"].as_str().unwrap();
    assert!(mebibytes < request.strip_suffix("Mi").unwrap().parse().unwrap());
}
