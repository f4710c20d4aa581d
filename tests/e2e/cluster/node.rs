//! This module controls the lab's node from inside that node.

use std::fs;
use std::process::Command;

use devplug_testkit::{FakeNvml, Rig, entry, eventually_eq, put, put_program};
use serde_json::{Value, json};

pub const QUICK: &str = "scan_interval = \"50ms\"\nforget_after = \"1s\"";
pub const VFS: &str = "example.com/vf";
pub const PF: &str = "0000:3b:00.0";
const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/lab/cluster");

/// The lab's node, as one test uses it. Dropping this value deletes the test's pods.
pub struct Node {
    pub rig: Rig,
}

pub fn container(name: &str, limits: Value, script: &str) -> Value {
    json!({
        "name": name, "image": "localhost/busybox:test", "imagePullPolicy": "Never",
        "command": ["sh", "-c", script], "resources": { "limits": limits },
    })
}

/// Returns the binary under test. `E2E_BINARY` can name another build, such as a release.
pub fn binary() -> String {
    std::env::var("E2E_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_devplugd").to_owned())
}

/// Returns a config with one entry for all VFs, which ends with `rest`.
pub fn vf_config(name: &str, rest: &str) -> String {
    format!("[backend.sriov]\n{QUICK}\n{}", entry(name, "sriov", rest))
}

impl Node {
    /// Returns a node with two made-up VFs, and [`vf_config`] for [`VFS`].
    pub fn with_vfs(rest: &str) -> Self {
        let node = Self::new(&[]);
        node.rig.tree.pf(PF, "ens1f0", 0);
        (0..2).for_each(|index| drop(node.rig.tree.vf(PF, index, Some("iavf"))));
        node.rig.config(&vf_config(VFS, rest));
        node
    }

    /// Returns the plugin sockets of all daemons.
    pub fn sockets(&self) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir("/var/lib/kubelet/device-plugins").unwrap().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("devplugd-"))
            .map(|entry| entry.path())
            .collect()
    }

    /// Checks that a new pod gets a VF.
    #[track_caller]
    pub fn admit(&self, name: &str) -> String {
        let address = self.output(name, json!({ VFS: 1 }), "echo $PCIDEVICE_EXAMPLE_COM_VF");
        assert!(address.starts_with("0000:3b:02."), "{address}");
        address
    }

    /// Starts a pod that holds a VF until it is deleted.
    pub fn hold(&self, name: &str) {
        self.create(
            name,
            json!({ "containers": [container("main", json!({ VFS: 1 }), "exec sleep 9999")] }),
        );
        eventually_eq("Running", || self.pod(name, "{.status.phase}"));
    }

    /// Starts a pod that runs `script` each time its container starts. Returns a reader of all that
    /// it has printed.
    pub fn observe(&self, limits: Value, script: &str) -> impl Fn() -> String + Copy {
        self.observe_in("busybox", limits, script)
    }

    /// Starts a pod as [`observe`](Self::observe) does, with another image.
    pub fn observe_in(
        &self,
        image: &str,
        limits: Value,
        script: &str,
    ) -> impl Fn() -> String + Copy {
        let script =
            format!("({script}) >>/out/seen; until rm /out/quit 2>/dev/null; do sleep 0.1; done");
        let mut main = container("main", limits, &script);
        main["image"] = json!(format!("localhost/{image}:test"));
        main["volumeMounts"] = json!([{ "name": "out", "mountPath": "/out" }]);
        let volume = json!({ "name": "out", "hostPath": { "path": self.rig.path("out") } });
        put(&self.rig.path("out/seen"), "");
        self.create("holder", json!({ "containers": [main], "volumes": [volume] }));
        || fs::read_to_string(self.rig.path("out/seen")).unwrap()
    }

    /// Ends the container of [`observe`](Self::observe), so that the kubelet starts it again.
    pub fn restart_observer(&self) {
        put(&self.rig.path("out/quit"), "");
    }

    /// Returns a node whose daemons use the real paths of the kubelet, of the runtime and of the
    /// flags in `real`.
    pub fn new(real: &[&str]) -> Self {
        let init = fs::read_to_string("/proc/1/cmdline").unwrap();
        assert!(
            init.ends_with("cluster\0_init\0"),
            "this changes /dev and the kubelet: run it with `make e2e`"
        );
        let rig = Rig::new(binary()).with_real(&["plugin-dir", "kubelet-root", "cdi-dir"]);
        let node = Self { rig: rig.with_real(real) };
        node.remove_copies();
        node
    }

    /// Removes the copies of saved state, which would outlast a rig in the real plugin directory.
    pub fn remove_copies(&self) {
        let instances =
            fs::read_dir("/var/lib/kubelet/device-plugins/devplugd").into_iter().flatten();
        let files =
            instances.flatten().flat_map(|dir| fs::read_dir(dir.path())).flatten().flatten();
        let copies = files.map(|file| file.path()).filter(|path| path.is_file());
        copies.for_each(|path| fs::remove_file(path).unwrap());
    }

    pub fn lab(&self, args: &[&str]) -> String {
        let output = Command::new(LAB).args(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Makes a character device in the node's private `/dev`.
    pub fn mknod(&self, path: &str, number: &str) {
        let (major, minor) = number.split_once(':').unwrap();
        let _ = fs::remove_file(path);
        self.lab(&["exec", "mknod", "-m666", path, "c", major, minor]);
    }

    /// Imports an image of Busybox with glibc, no `ld.so.cache`, and the program `load`, which
    /// opens libraries by name.
    pub fn import_glibc_image(&self) {
        self.import_glibc_image_as("glibc", |_| {});
    }

    /// Imports that image under another name, after `extend` has added to its root.
    pub fn import_glibc_image_as(&self, name: &str, extend: impl FnOnce(&std::path::Path)) {
        let root = self.rig.path("image");
        self.lab(&["exec", "cp", "-a", "/var/lib/busybox", root.to_str().unwrap()]);
        put_program(&root.join("bin/load"), FakeNvml::LOADER);
        let needed = self.lab(&["exec", "ldd", root.join("bin/load").to_str().unwrap()]);
        for path in needed.split_whitespace().filter(|word| word.starts_with('/')) {
            put_program(&root.join(&path[1..]), &fs::read(path).unwrap());
        }
        extend(&root);
        self.lab(&["image", name, root.to_str().unwrap(), "sh"]);
    }

    /// Returns the resource's capacity and allocatable count in the Node object.
    pub fn counts(&self, resource: &str) -> (u32, u32) {
        let nodes: Value =
            serde_json::from_str(&self.lab(&["kubectl", "get", "nodes", "-ojson"])).unwrap();
        let count = |kind: &str| {
            nodes["items"][0]["status"][kind][resource].as_str().unwrap_or("0").parse().unwrap()
        };
        (count("capacity"), count("allocatable"))
    }

    #[track_caller]
    pub fn expect(&self, resource: &str, capacity: u32, allocatable: u32) {
        eventually_eq((capacity, allocatable), || self.counts(resource));
    }

    pub fn create(&self, name: &str, mut spec: Value) {
        spec["terminationGracePeriodSeconds"] = json!(1);
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec });
        put(&self.rig.path("pod.json"), pod.to_string());
        self.lab(&["kubectl", "create", "-f", self.rig.path("pod.json").to_str().unwrap()]);
    }

    pub fn pod(&self, name: &str, jsonpath: &str) -> String {
        self.lab(&["kubectl", "get", "pod", name, &format!("-ojsonpath={jsonpath}")])
    }

    /// Runs a pod to its end and returns what it printed.
    #[track_caller]
    pub fn output(&self, name: &str, limits: Value, script: &str) -> String {
        self.create(
            name,
            json!({ "restartPolicy": "Never", "containers": [container("main", limits, script)] }),
        );
        eventually_eq("Succeeded", || self.pod(name, "{.status.phase}{.status.message}"));
        self.lab(&["kubectl", "logs", name])
    }

    /// Deletes all pods. An older kubelet keeps the devices of the last pod that it admitted in its
    /// checkpoint, so a pod with no devices is run there first.
    pub fn delete_pods(&self) {
        if std::env::var_os("K8S_VERSION").is_some() && !std::thread::panicking() {
            self.output("last", json!({}), "true");
        }
        let _ = Command::new(LAB)
            .args(["kubectl", "delete", "pods", "--all", "--timeout=60s"])
            .output();
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new(LAB).args(["kubectl", "describe", "pods"]).status();
        }
        self.delete_pods();
    }
}
