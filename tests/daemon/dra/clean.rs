//! These tests cover `devplugd clean` on a node that has had DRA claims.

use super::reinstall::uninstalled;
use super::*;
use crate::clean::{expect_refusal, files};

#[test]
fn a_node_is_cleaned_only_when_no_pod_can_have_a_claim() {
    let mut cluster = uninstalled();
    cluster.revive();
    cluster.daemon.kill();
    let (rig, kubelet) = (&cluster.rig, &cluster.kubelet);
    expect_refusal(rig, &[], "pod default/old holds the claim claim");
    // PodResources leaves out the claim of an init container.
    kubelet.run("old", &[]);
    expect_refusal(rig, &[], "pod default/old holds the claim claim");
    kubelet.end("old");
    kubelet.faults(|faults| faults.pods_unknown = true);
    expect_refusal(rig, &[], "the kubelet has not listed its pods");
    kubelet.faults(|faults| faults.pods_unknown = false);

    kubelet.run("other", &["of-another-driver"]);
    assert_eq!(files(rig, &["kubelet/plugins_registry"]).len(), 1);
    assert_eq!(rig.run(&["clean"]).status, 0);
    let dirs = ["cdi", "state", "kubelet/plugins_registry", "kubelet/device-plugins/devplugd"];
    assert_eq!(files(rig, &dirs), [""; 0]);
}

#[test]
fn any_claim_counts_while_the_record_cannot_be_read() {
    let cluster = uninstalled();
    for dir in ["state", "kubelet/device-plugins/devplugd"] {
        put(&cluster.rig.path(format!("{dir}/default/dra.claims.json")), r#"{ "version": 2 }"#);
    }
    expect_refusal(&cluster.rig, &[], "dra.claims.json: it has format version 2");
    cluster.kubelet.end("old");
    assert_eq!(cluster.rig.run(&["clean"]).status, 0);
}
