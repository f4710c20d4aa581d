//! These tests run each feature of DRA with its gate on and with it off. The chart installs the
//! daemon, which so has only the chart's rights.

use std::process::Command;

use devplug_testkit::{Usb, entry, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::claims::from_manual;
use crate::fleet::kubectl;
use crate::helm::release_under_test;
use crate::node::{Node, PF, QUICK, container};
use crate::release::Release;

const VF: [&str; 4] = ["0000:3b:02.0", "0000:3b:02.1", "0000:3b:02.2", "0000:3b:02.3"];
const CLAIM: &str = "resourceClaimName";
const SHOW: &str = "echo $PCIDEVICE_EXAMPLE_COM_NIC";
const ALL_ON: &str = "DRADeviceTaints=true,DRAConsumableCapacity=true,DRAExtendedResource=true";

/// A release with a shared VF, two VFs whose pods are deleted when they fail, and one with a long
/// name. Dropping it restores the cluster's feature gates.
struct Features<'a> {
    node: &'a Node,
    release: Release<'a>,
}

impl<'a> Features<'a> {
    fn install(node: &'a Node, gates: &str) -> Self {
        node.lab(&["set-gates", gates]);
        (2..4).for_each(|index| drop(node.rig.tree.vf(PF, index, Some("iavf"))));
        let long = format!("example.com/{}-{{driver}}-x", "n".repeat(50));
        let entries = [
            ("example.com/shared", "match.vf_index = 0\nreplicas = 2"),
            (&long, "match.vf_index = 3"),
            ("example.com/nic", "taint = \"NoExecute\"\nextended_resource = true"),
        ];
        let entries =
            entries.map(|(name, rest)| entry(name, "sriov", &format!("via = \"dra\"\n{rest}")));
        let serial = from_manual("toml", "claim_options");
        let sriov = format!("[backend.sriov]\n{QUICK}\ndamping = \"0s\"\n{}", entries.concat());
        let mut release = release_under_test(node, "features");
        release.values["deviceClassNames"] = json!({ long: "long.example.com" });
        let release = release.install(&(serial + &sriov));
        Self { node, release }
    }

    fn limitations(&self) -> Vec<String> {
        let status: Value =
            serde_json::from_str(&self.release.exec(&["status", "--json"])).unwrap();
        let all = status["drivers"][0]["limitations"].as_array().unwrap().iter();
        all.map(|one| one["feature"].as_str().unwrap().to_owned()).collect()
    }

    /// Creates a claim for one VF of a class, and a pod of the same name.
    fn start(&self, name: &str, class: &str, vf: &str) {
        self.node.claim(name, class, &[vf]);
        self.node.claimant(name, (CLAIM, name), "echo started");
    }

    #[track_caller]
    fn expect_unschedulable(&self, pod: &str) {
        eventually_eq("Unschedulable", || self.node.pod(pod, "{.status.conditions[0].reason}"));
    }

    fn create_with_limit(&self, name: &str) {
        let main =
            container("main", json!({ "example.com/nic": 1 }), &format!("{SHOW}; exec sleep 9999"));
        self.node.create(name, json!({ "containers": [main] }));
    }

    /// Returns the reason of the condition `Ready` of a claim's first device.
    fn ready(&self, claim: &str) -> String {
        kubectl(&[
            "get",
            "resourceclaim",
            claim,
            "-ojsonpath={.status.devices[0].conditions[0].reason}",
        ])
    }

    /// Returns the reply to a patch of a claim's status with the token of the daemon's pod.
    fn patch_status(&self, claim: &str, patch: Value) -> String {
        let pod = format!(
            "--bound-object-name={}",
            self.release.pod()["metadata"]["name"].as_str().unwrap()
        );
        let token = self.release.kubectl(&[
            "create",
            "token",
            "features-devplugd",
            "--bound-object-kind=Pod",
            &pod,
        ]);
        // kubectl would read the subresource first, which the daemon may not.
        let claims = "https://127.0.0.1/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
        let mut curl = Command::new("curl");
        curl.args([
            "-sk",
            "--noproxy",
            "*",
            "-XPATCH",
            "--oauth2-bearer",
            &token,
            "-d",
            &patch.to_string(),
        ]);
        curl.args([
            "-H",
            "Content-Type: application/merge-patch+json",
            &format!("{claims}/{claim}/status"),
        ]);
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    }
}

impl Drop for Features<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("kubectl").args(["describe", "pods,resourceclaims"]).status();
        }
        self.node.delete_pods();
        let _ = Command::new("kubectl")
            .args(["delete", "--all", "--timeout=60s", "resourceclaims"])
            .output();
        self.node.lab(&["set-gates"]);
    }
}

fn node() -> Node {
    let node = Node::with_vfs("");
    kubectl(&["delete", "--all", "deviceclasses"]);
    // An earlier test's cordons must not count.
    node.lab(&["exec", "rm", "-rf", "/var/lib/devplugd/features-kube-system"]);
    node.rig.tree.plug(Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 });
    node.mknod("/dev/ttyUSB0", "188:0");
    node
}

#[test]
fn with_the_gates_on_devices_are_shared_tainted_and_granted_by_limits() {
    let node = node();
    let features = Features::install(&node, ALL_ON);
    eventually_eq(["LongResourceNames"], || features.limitations());

    for name in ["first", "second"] {
        features.start(name, "shared.example.com", VF[0]);
        node.expect_output(name, "main", "started");
        eventually_eq("Prepared", || features.ready(name));
    }
    features.start("third", "shared.example.com", VF[0]);
    features.expect_unschedulable("third");
    kubectl(&["delete", "pod/first"]);
    node.expect_output("third", "main", "started");

    features.release.exec(&["cordon", VF[0], "--reason=optics"]);
    let taints = || {
        kubectl(&["get", "resourceslices", "-ojsonpath={..taints[*].value} {..taints[*].effect}"])
    };
    eventually_eq("it-is-cordoned-optics NoSchedule", taints);
    eventually_eq("Cordoned", || features.ready("third"));
    kubectl(&["delete", "pod/second"]);
    features.start("fourth", "shared.example.com", VF[0]);
    features.expect_unschedulable("fourth");
    node.apply(&from_manual("yaml", "tolerations").replace("dpdk.", "shared."));
    node.claimant("repair", ("resourceClaimTemplateName", "repair"), "echo started");
    node.expect_output("repair", "main", "started");
    assert_eq!(node.pod("third", "{.status.phase}"), "Running");

    // Scheduler 1.34 allocates nothing from a ResourceSlice whose first device is fully shared.
    kubectl(&["delete", "pod/repair"]);
    features.release.exec(&["cordon", VF[2], "--reason=spare"]);
    eventually_eq(true, || taints().contains("spare"));
    features.create_with_limit("limit");
    node.expect_output("limit", "main", VF[1]);
    kubectl(&["delete", "pod/limit"]);
    features.start("doomed", "nic.example.com", VF[1]);
    node.expect_output("doomed", "main", "started");
    node.rig.tree.remove_vf(PF, 1);
    eventually_eq(false, || kubectl(&["get", "pods", "-oname"]).contains("doomed"));

    for (claim, reason) in
        [("third", "may change only the devices"), ("fourth", "claims on its pod's node")]
    {
        let reply = features.patch_status(claim, json!({ "status": { "reservedFor": null } }));
        assert!(reply.contains(reason), "{reply}");
    }
    let log = features.release.log();
    assert!(!log.contains("forbidden") && !log.contains("refused"), "{log}");
}

#[test]
fn with_the_gates_off_each_feature_falls_back_and_status_says_so() {
    let node = node();
    let features = Features::install(&node, "DRAResourceClaimDeviceStatus=false");
    features.start("first", "shared.example.com", VF[0]);
    node.expect_output("first", "main", "started");
    features.start("second", "shared.example.com", VF[0]);
    features.create_with_limit("limit");
    ["second", "limit"].iter().for_each(|pod| features.expect_unschedulable(pod));
    let lacking = [
        "DRADeviceTaints",
        "DRAConsumableCapacity",
        "LongResourceNames",
        "DRAExtendedResource",
        "DRAResourceClaimDeviceStatus",
    ];
    eventually_eq(lacking, || features.limitations());

    features.start("long", "long.example.com", VF[3]);
    node.expect_output("long", "main", "started");

    // Two claims of one resource, each from a template of its own.
    let templates = ["a", "b"].map(|name| {
        let requests = json!([{ "name": "vf", "exactly": { "deviceClassName": "nic.example.com" } }]);
        let template = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate",
            "metadata": { "name": name }, "spec": { "spec": { "devices": { "requests": requests } } },
        });
        node.apply(&template.to_string());
        json!({ "name": name, "resourceClaimTemplateName": name })
    });
    let files = "cat /var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/[ab]/vf/*";
    let script =
        format!("{SHOW} | tr , '\\n' | sort | xargs; {files} | grep -c v1alpha1; exec sleep 9999");
    let mut main = container("main", json!({}), &script);
    main["resources"]["claims"] = json!([{ "name": "a" }, { "name": "b" }]);
    node.create("two", json!({ "containers": [main], "resourceClaims": templates }));
    node.expect_output("two", "main", &format!("{} {}\n2", VF[1], VF[2]));

    let template = from_manual("yaml", "opaque");
    node.apply(&template);
    node.claimant(
        "modem",
        ("resourceClaimTemplateName", "modem"),
        "ls /dev | grep -e modem -e USB",
    );
    node.expect_output("modem", "main", "modem");
    kubectl(&["delete", "pod/modem"]);
    node.apply(&template.replace("name: modem", "name: bad").replace("/dev/modem", "/etc/passwd"));
    node.claimant("bad", ("resourceClaimTemplateName", "bad"), "");
    eventually("the refusal", || {
        let events = kubectl(&["get", "events", "--field-selector=involvedObject.name=bad"]);
        if events.contains("may not be \"/etc/passwd\"") { Ok(()) } else { Err(events) }
    });

    features.release.exec(&["cordon", VF[1], "--reason=optics"]);
    let published = || kubectl(&["get", "resourceslices", "-ojsonpath={..attributes.id.string}"]);
    eventually_eq(false, || published().contains(VF[1]));
    assert_eq!(node.pod("two", "{.status.phase}"), "Running");

    // The daemon notices that the gates have been turned on.
    node.lab(&["set-gates", ALL_ON]);
    eventually_eq(true, || published().contains(VF[1]));
    eventually_eq(false, || kubectl(&["get", "pods", "-oname"]).contains("two"));
}

#[test]
#[ignore = "it checks what the manual says of Kubernetes, and nothing of the daemon"]
fn limits_need_the_name_off_the_node_and_the_gate_on_in_the_kubelet() {
    let node = node();
    let features = Features::install(&node, ALL_ON);
    let leftover = json!({ "example.com/nic": "0" });
    let patch = json!({ "status": { "capacity": leftover, "allocatable": leftover } }).to_string();
    kubectl(&["patch", "node", "127.0.0.1", "--subresource=status", "--type=merge", "-p", &patch]);
    features.create_with_limit("limit");
    features.expect_unschedulable("limit");
    let recipe = from_manual("sh", "kubectl patch node").replace("NODE", "127.0.0.1");
    node.lab(&["exec", "sh", "-c", &recipe.replace("nvidia.com~1gpu", "example.com~1nic")]);
    kubectl(&["delete", "pod/limit"]);
    features.create_with_limit("limit");
    node.expect_output("limit", "main", VF[1]);
    kubectl(&["delete", "pod/limit"]);

    let off = "sed -i 's/DRAExtendedResource: true/DRAExtendedResource: false/' ${KUBECONFIG%/*}/kubelet.yaml";
    node.lab(&["exec", "sh", "-c", off]);
    node.lab(&["restart-kubelet"]);
    let script = "echo device=$PCIDEVICE_EXAMPLE_COM_NIC";
    assert_eq!(node.output("skewed", json!({ "example.com/nic": 1 }), script), "device=");
}
