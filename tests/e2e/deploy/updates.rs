//! These tests cover `helm upgrade`, and what the probes make the kubelet do.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use devplug_testkit::{beside, entry, eventually_eq};
use serde_json::json;

use crate::backends::daemon_proc;
use crate::node::{Node, VFS, vf_config};
use crate::release::Release;

#[test]
fn a_new_config_applies_in_the_same_container_and_a_bad_one_changes_nothing() {
    let node = Node::with_vfs("");
    let mut release =
        Release::new(&node, "reloaded").with_made_up_sysfs(true).install(&vf_config(VFS, ""));
    node.expect(VFS, 2, 2);
    let container = release.container();

    // The kubelet refreshes a ConfigMap's volume within 90 s, or when the pod changes.
    let apply = |release: &mut Release, rest: &str| {
        release.values["config"] = json!(vf_config(VFS, rest));
        release.upgrade();
        release.kubectl(&[
            "annotate",
            "pods",
            &release.selector(),
            "--overwrite",
            &format!("seen={rest}"),
        ]);
    };
    apply(&mut release, "replicas = 3");
    node.expect(VFS, 6, 6);
    // With the check on, Helm would refuse this config before the daemon saw it.
    release.values["checkConfig"] = json!(false);
    apply(&mut release, "replikas = 4");
    eventually_eq(true, || release.log().contains("replikas"));
    node.admit("afterwards");
    node.expect(VFS, 6, 6);
    assert_eq!(release.container(), container);
}

#[test]
fn new_images_with_a_changed_entry_reject_no_pod_of_another_resource() {
    const CHANGED: &str = "example.com/changed";
    let node = Node::with_vfs("");
    // The IDs of a shared device differ from that of a whole one, so no slot outlasts an update.
    let config = |replicas: u32| {
        vf_config(CHANGED, &format!("match.vf_index = 1\nreplicas = {replicas}"))
            + &entry(VFS, "sriov", "replicas = 800")
    };
    let mut release = Release::new(&node, "rolled").with_made_up_sysfs(true).install(&config(1));
    node.expect(VFS, 800, 800);
    release.await_available();
    let (created, began) = (AtomicUsize::new(0), Instant::now());
    let create = || {
        let number = created.fetch_add(1, Relaxed);
        node.create_bound(&format!("pod-{number}"), VFS);
        // Pods are created as fast as the node can run them, with a few under way.
        if let Some(earlier) = number.checked_sub(4) {
            let phase = || node.pod(&format!("pod-{earlier}"), "{.status.phase}");
            eventually_eq(true, || ["Succeeded", "Failed"].contains(&phase().as_str()));
        }
    };
    let rounds = std::env::var("E2E_ROLLOUTS").map_or(2, |rounds| rounds.parse().unwrap());
    beside(1, create, || {
        let updates = [("localhost/devplugd-next", 2), ("localhost/devplugd", 1)];
        for (name, replicas) in updates.into_iter().cycle().take(rounds) {
            release.values["config"] = json!(config(replicas));
            release.values["image"]["repository"] = json!(name);
            release.upgrade();
            release.await_rollout();
            assert_eq!(release.pod()["spec"]["containers"][0]["image"], format!("{name}:test"));
            node.expect(CHANGED, replicas, replicas);
        }
    });
    println!("{rounds} rollouts among {} pods in {:.0?}", created.into_inner(), began.elapsed());
    assert_eq!(node.failures(), [""; 0]);
    release.expect_no_complaint();
}

#[test]
fn an_image_that_cannot_scan_never_gets_ready_and_the_old_pod_serves_on() {
    let node = Node::with_vfs("");
    let mut release =
        Release::new(&node, "stuck").with_made_up_sysfs(true).install(&vf_config(VFS, ""));
    node.expect(VFS, 2, 2);
    release.values["env"]["DEVPLUGD_SYSFS_ROOT"] = json!("/absent");
    release.upgrade();
    let events = || {
        release.kubectl(&[
            "get",
            "events",
            "--field-selector=reason=Unhealthy",
            "-ojsonpath={..message}",
        ])
    };
    eventually_eq(true, || events().contains("backend sriov has had no good scan"));
    assert_eq!(release.get("pods").len(), 2);
    node.admit("meanwhile");
}

#[test]
fn a_frozen_daemon_is_restarted_and_a_kubelets_restart_restarts_none() {
    let node = Node::with_vfs("");
    let release =
        Release::new(&node, "frozen").with_made_up_sysfs(true).install(&vf_config(VFS, ""));
    node.expect(VFS, 2, 2);
    node.lab(&["restart-kubelet"]);
    eventually_eq(2, || release.log().matches("registered with the kubelet").count());
    node.admit("after-the-kubelet");
    assert_eq!(release.container()["restartCount"], 0);

    let (pid, _) = daemon_proc("frozen-kube-system", "status");
    node.lab(&["exec", "sh", "-c", &format!("kill -STOP {pid}")]);
    eventually_eq(json!(1), || release.container()["restartCount"].clone());
    release.await_rollout();
    node.expect(VFS, 2, 2);
    node.admit("after-the-daemon");
}
