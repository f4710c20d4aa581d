//! These tests check what the commands say of a real kubelet.

use serde_json::json;

use crate::node::{Node, VFS};

#[test]
fn status_names_the_holder_and_a_cordon_keeps_new_pods_away_but_not_the_old_one() {
    let node = Node::with_vfs("");
    let daemon = node.rig.daemon();
    node.expect(VFS, 2, 2);
    node.hold("holder");
    let status = node.rig.json(&["status"]);
    let holders = json!([{ "namespace": "default", "pod": "holder", "container": "main" }]);
    assert_eq!(status["resources"][0]["devices"][0]["holders"], holders);
    assert_eq!(node.rig.json(&["doctor"])["passed"], true);

    node.rig.json(&["cordon", "0000:3b:00.0", "--reason=new firmware"]);
    node.expect(VFS, 2, 0);
    node.lab(&["restart-kubelet"]);
    daemon.expect_count("registered with the kubelet", 2);
    let link = &node.rig.json(&["status"])["resources"][0]["link"];
    assert_eq!(link["last_drop"]["cause"], "the kubelet stopped or restarted");
    node.rig.json(&["uncordon", "0000:3b:00.0"]);
    assert_eq!(node.admit("afterwards"), "0000:3b:02.1");
    assert_eq!(node.pod("holder", "{.status.phase}"), "Running");
}
