//! This module runs Helm, and inspects the pods that it creates.

use std::process::Command;
use std::sync::Once;

use devplug_testkit::{eventually, eventually_eq, put};
use serde_json::{Value, json};

use crate::node::Node;

pub const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A Helm release in kube-system, which is uninstalled when this value is dropped.
pub struct Release<'a> {
    node: &'a Node,
    name: &'a str,
    /// The values that the next [`upgrade`](Self::upgrade) applies.
    pub values: Value,
    /// More arguments for Helm.
    pub args: Vec<String>,
}

impl<'a> Release<'a> {
    /// Returns a release that is not installed yet. It has the image under test, and the chart's
    /// defaults otherwise.
    pub fn new(node: &'a Node, name: &'a str) -> Self {
        static IMPORT: Once = Once::new();
        IMPORT.call_once(|| {
            let cache = node.lab(&["exec", &format!("{CHECKOUT}/tests/lab/images"), "cache"]);
            for image in ["devplugd", "devplugd-next", "example"] {
                node.lab(&[
                    "exec",
                    "ctr",
                    "-n",
                    "k8s.io",
                    "images",
                    "import",
                    &format!("{cache}/{image}.tar"),
                ]);
            }
        });
        Self::of_image(node, name, "devplugd")
    }

    /// Returns a release as [`new`](Self::new) does, with an image that the node has already.
    pub fn of_image(node: &'a Node, name: &'a str, image: &str) -> Self {
        let values =
            json!({ "image": { "repository": format!("localhost/{image}"), "tag": "test" } });
        Self { node, name, values, args: Vec::new() }
    }

    /// Makes the pod use the rig's made-up sysfs.
    pub fn with_made_up_sysfs(mut self, is_read_only: bool) -> Self {
        let path = self.node.rig.path("sys");
        self.values["hostPaths"] = json!([{ "path": path, "readOnly": is_read_only }]);
        self.values["env"] = json!({ "DEVPLUGD_SYSFS_ROOT": path });
        self
    }

    #[track_caller]
    pub fn install(mut self, config: &str) -> Self {
        self.values["config"] = json!(config);
        self.upgrade();
        self.await_rollout();
        self
    }

    #[track_caller]
    pub fn upgrade(&self) {
        if let Err(errors) = self.try_upgrade() {
            panic!("{errors}");
        }
    }

    /// Installs or upgrades the release. The error is what Helm wrote to standard error.
    pub fn try_upgrade(&self) -> Result<(), String> {
        let output = self.with_values(&["upgrade", "--install"]).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        if output.status.success() { Ok(()) } else { Err(errors) }
    }

    /// Returns what `helm template` prints.
    pub fn template(&self) -> Vec<u8> {
        let output = self.with_values(&["template"]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn with_values(&self, command: &[&str]) -> Command {
        let file = self.node.rig.path("values.json");
        put(&file, self.values.to_string());
        let mut helm = self.helm(command);
        helm.args([self.name, "deploy/chart", "-f"]).arg(file).args(&self.args);
        helm
    }

    /// Waits until the node has one pod, which is ready and of the latest template.
    #[track_caller]
    pub fn await_rollout(&self) {
        eventually("the rollout", || {
            let sets = self.get("daemonsets");
            let is_done = |set: &Value| {
                let status = &set["status"];
                let count = |key: &str| status[key].as_u64().unwrap_or(0);
                let wanted = count("desiredNumberScheduled");
                status["observedGeneration"] == set["metadata"]["generation"]
                    && (count("updatedNumberScheduled"), count("numberReady")) == (wanted, wanted)
            };
            let pods = self.get("pods");
            match sets.iter().all(is_done) && pods.len() == 1 {
                true => Ok(()),
                false => Err(Vec::from_iter(pods.iter().map(|pod| pod["status"].to_string()))),
            }
        });
    }

    /// Waits until the pod is available. The DaemonSet controller keeps one timer for
    /// `minReadySeconds`, so it can miss that of a pod which starts before this returns.
    pub fn await_available(&self) {
        eventually_eq(Some(1), || self.get("daemonsets")[0]["status"]["numberAvailable"].as_u64());
    }

    /// Returns the release's objects of a kind.
    pub fn get(&self, kind: &str) -> Vec<Value> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&["get", kind, &self.selector(), "-ojson"]))
                .unwrap();
        list["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn pod(&self) -> Value {
        let [pod] = self.get("pods").try_into().unwrap();
        pod
    }

    /// Returns the status of the daemon's container.
    #[track_caller]
    pub fn container(&self) -> Value {
        self.pod()["status"]["containerStatuses"][0].clone()
    }

    /// Runs `devplugd` in the pod.
    #[track_caller]
    pub fn exec(&self, args: &[&str]) -> String {
        let pod = self.pod();
        let name = pod["metadata"]["name"].as_str().unwrap();
        self.kubectl(&[&["exec", name, "-c", "devplugd", "--", "devplugd"], args].concat())
    }

    /// Returns the daemon's log. The call is retried, because a kubelet that has just started does
    /// not know the pod yet.
    pub fn log(&self) -> String {
        let args = ["-n", "kube-system", "logs", &self.selector(), "-c", "devplugd", "--tail=-1"];
        eventually("the log", || {
            let output = Command::new("kubectl").args(args).output().unwrap();
            let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
            if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
        })
    }

    /// Checks that the log has no warning, which shows that the chart's mounts and privileges were
    /// enough.
    #[track_caller]
    pub fn expect_no_complaint(&self) {
        let log = self.log();
        assert!(log.contains("registered with the kubelet"), "{log}");
        // The kubelet may remember the devices of an earlier test, and the CRD may be a moment old.
        let is_expected =
            |line: &str| line.contains("it is gone") || line.contains("(re)initializing");
        let mut lines = log.lines().filter(|line| !is_expected(line));
        assert!(lines.all(|line| line.contains(" INFO ")), "{log}");
        assert_eq!(self.container()["restartCount"], 0);
    }

    pub fn kubectl(&self, args: &[&str]) -> String {
        self.node.lab(&[&["kubectl", "-n", "kube-system"], args].concat())
    }

    /// Returns a flag that selects the release's objects, and not its hooks.
    pub fn selector(&self) -> String {
        format!("-lapp.kubernetes.io/instance={},app.kubernetes.io/name=devplugd", self.name)
    }

    pub fn hook_selector(&self) -> String {
        format!("{}-check", self.selector())
    }

    fn helm(&self, args: &[&str]) -> Command {
        let mut helm = Command::new(format!("{CHECKOUT}/tests/lab/tool"));
        helm.current_dir(CHECKOUT).args(["helm", "-n", "kube-system"]).args(args);
        helm
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        let is_failing = std::thread::panicking();
        if is_failing {
            let show = format!(
                "kubectl -n kube-system describe pods {0}; kubectl -n kube-system logs --tail=50 {0}",
                self.selector()
            );
            let _ = Command::new("sh").args(["-c", &show]).status();
        }
        self.node.delete_pods();
        let _ = self.helm(&["uninstall", self.name]).output();
        if !is_failing {
            // Helm does not delete a hook that failed.
            self.kubectl(&["delete", "jobs,configmaps", &self.hook_selector()]);
            eventually_eq(0, || self.get("pods").len());
        }
    }
}
