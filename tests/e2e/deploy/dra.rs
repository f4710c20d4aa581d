//! These tests run DRA with the chart's own service account and DeviceClasses.

use std::process::Command;

use devplug_testkit::{eventually_eq, put};
use serde_json::json;

use crate::claims::DRIVER;
use crate::node::{Node, vf_config};
use crate::release::Release;

const VF: [&str; 2] = ["0000:3b:02.0", "0000:3b:02.1"];

#[test]
fn claims_outlast_a_rolling_update_and_the_account_may_write_only_its_nodes_slices() {
    let node = Node::with_vfs("");
    let rest = format!("via = \"dra\"\n[dra]\ndriver = \"{DRIVER}\"");
    let config = vf_config("example.com/vf-{pf_name}", &rest);
    let mut release = Release::new(&node, "claimed").with_made_up_sysfs(true).install(&config);
    node.expect_published(&VF.join(" "));
    let start = |name: &str, vf: &str| {
        node.claim(name, "vf.example.com", &[vf]);
        node.claimant(
            name,
            ("resourceClaimName", name),
            r"tr '\0' '\n' </proc/1/environ | grep ENS1F0=",
        );
        node.expect_output(name, "main", &format!("PCIDEVICE_EXAMPLE_COM_VF-ENS1F0={vf}"));
    };
    start("before", VF[0]);
    release.expect_no_complaint();

    let slices = node.slices();
    release.await_available();
    release.values["image"]["repository"] = json!("localhost/devplugd-next");
    release.upgrade();
    eventually_eq(2, || std::fs::read_dir("/var/lib/kubelet/plugins_registry").unwrap().count());
    start("meanwhile", VF[1]);
    release.await_rollout();
    assert!(release.exec(&["explain", "default/before"]).contains("prepared; used by before"));
    node.lab(&["kubectl", "delete", "pod/before"]);
    start("afterwards", VF[0]);
    assert_eq!(node.slices(), slices);
    assert!(!release.exec(&["doctor"]).contains("fix:"));
    release.expect_no_complaint();

    let pod =
        format!("--bound-object-name={}", release.pod()["metadata"]["name"].as_str().unwrap());
    let token =
        release.kubectl(&["create", "token", "claimed-devplugd", "--bound-object-kind=Pod", &pod]);
    let refusal = |args: &[&str]| {
        let output = Command::new("kubectl").args(["--token", &token]).args(args).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    let mut foreign = slices[0].clone();
    (foreign["metadata"], foreign["spec"]["nodeName"]) =
        (json!({ "name": "foreign" }), json!("another"));
    let file = node.rig.path("slice.json");
    put(&file, foreign.to_string());
    assert!(
        refusal(&["create", "-f", file.to_str().unwrap()])
            .contains("only the slices of its pod's node")
    );
    assert!(refusal(&["delete", "resourceclaim/meanwhile"]).contains("forbidden"));
    node.delete_pods();
    node.lab(&["kubectl", "delete", "resourceclaims", "--all"]);
}
