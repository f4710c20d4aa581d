//! These tests cover the Helm hook that checks the config before an upgrade.

use devplug_testkit::{eventually_eq, put};
use serde_json::json;

use crate::node::{Node, VFS, vf_config};
use crate::release::Release;
use crate::vendors::{UIO, add_card};

#[test]
fn a_typo_refuses_the_upgrade_before_anything_changes_and_a_good_config_passes() {
    let node = Node::with_vfs("");
    let mut release =
        Release::new(&node, "checked").with_made_up_sysfs(true).install(&vf_config(VFS, ""));
    node.expect(VFS, 2, 2);
    let state = |release: &Release| {
        let (set, pod) = (release.get("daemonsets").remove(0), release.pod());
        let uid = &pod["metadata"]["uid"];
        json!([release.get("configmaps"), set["spec"], uid, release.container()])
    };
    let before = state(&release);

    // The new image would replace the pod, if the upgrade went ahead.
    release.values["image"]["repository"] = json!("localhost/devplugd-next");
    release.values["config"] = json!(vf_config(VFS, "replikas = 3"));
    let errors = release.try_upgrade().unwrap_err();
    println!("{errors}");
    let log = release.kubectl(&["logs", &release.hook_selector(), "--tail=-1"]);
    assert!(log.contains("replikas") && log.lines().all(|line| errors.contains(line)), "{log}");
    assert_eq!(state(&release), before);
    // The Job that failed is still there, under the same name.
    assert!(release.try_upgrade().unwrap_err().contains("replikas"));

    release.values["config"] = json!(vf_config(VFS, "replicas = 3"));
    release.upgrade();
    node.expect(VFS, 6, 6);
    let hooks = release.kubectl(&["get", "jobs,configmaps", &release.hook_selector(), "-oname"]);
    assert_eq!(hooks.lines().count(), 1, "only the Job that failed should stay: {hooks}");
}

#[test]
fn the_check_loads_a_vendors_library_and_knows_its_options() {
    let node = Node::new(&[]);
    add_card(&node);
    let mut release = Release::new(&node, "loaded").with_made_up_sysfs(false);
    release.values["libraries"] = json!(["localhost/example:test"]);
    let mut release = release.install(UIO);
    let entry = format!("{UIO}[[resource]]\nname = \"example.com/card\"\nbackend = \"uio\"\n");
    release.values["config"] = json!(format!("{entry}options.resett = false"));
    let errors = release.try_upgrade().unwrap_err();
    assert!(errors.contains("resett") && errors.contains("`reset`"), "{errors}");
    release.values["config"] = json!(format!("{entry}options.reset = false"));
    release.upgrade();
}

#[test]
fn a_group_with_no_nodes_or_only_one_that_is_down_is_checked_on_another() {
    /// A node with no kubelet. Dropping this value deletes the Node, and the pods that it could
    /// never stop.
    struct Down<'a>(&'a Node);
    impl Drop for Down<'_> {
        fn drop(&mut self) {
            let pods = ["pods", "-A", "--field-selector=spec.nodeName=down", "--force"];
            self.0.lab(&["kubectl", "delete", "node", "down"]);
            self.0.lab(&[&["kubectl", "delete"], &pods[..]].concat());
        }
    }

    let node = Node::with_vfs("");
    let mut release = Release::new(&node, "spread").with_made_up_sysfs(true);
    release.values["groups"] = json!({
        "down": { "nodeSelector": { "state": "down" } },
        "empty": { "nodeSelector": { "state": "absent" } },
    });
    release.values["config"] = json!(vf_config(VFS, ""));
    release.upgrade();

    let down = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": { "name": "down", "labels": { "state": "down", "kubernetes.io/os": "linux" } },
        "status": {
            "allocatable": { "cpu": "64", "memory": "256Gi", "pods": "110" },
            "conditions": [{ "type": "Ready", "status": "Unknown" }],
        },
    });
    let file = node.rig.path("down.json");
    put(&file, down.to_string());
    node.lab(&["kubectl", "create", "-f", file.to_str().unwrap()]);
    let _down = Down(&node);
    let taint = r#"-ojsonpath={.spec.taints[?(@.effect=="NoExecute")].key}"#;
    eventually_eq("node.kubernetes.io/unreachable", || {
        release.kubectl(&["get", "node/down", taint])
    });
    release.upgrade();

    release.values["groups"]["empty"]["config"] = json!(vf_config(VFS, "replikas = 3"));
    assert!(release.try_upgrade().unwrap_err().contains("replikas"));
    release.values["groups"]["empty"]["checkConfig"] = json!(false);
    release.upgrade();
}

#[test]
fn what_helm_renders_can_be_applied_again_with_the_same_values_or_others() {
    let node = Node::with_vfs("");
    let mut release = Release::new(&node, "piped").with_made_up_sysfs(true);
    release.values["config"] = json!(vf_config(VFS, ""));
    let file = node.rig.path("rendered.yaml");
    for image in ["localhost/devplugd", "localhost/devplugd", "localhost/devplugd-next"] {
        release.values["image"]["repository"] = json!(image);
        put(&file, release.template());
        release.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    }
    let succeeded = "-ojsonpath={.items[*].status.succeeded}";
    eventually_eq("1 1", || release.kubectl(&["get", "jobs", &release.hook_selector(), succeeded]));
    release.kubectl(&["delete", "-f", file.to_str().unwrap()]);
}
