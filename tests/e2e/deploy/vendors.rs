//! This test installs the example backend's image, which is built on devplugd's.

use std::fs;

use serde_json::json;

use crate::backends::{OPEN_FUSE, edge};
use crate::node::Node;
use crate::release::Release;

pub const UIO: &str = "[backend.uio]\nlibrary = \"/opt/devplugd/libdevplug_example.so\"\n";
const CARD: &str = "0000:5e:00.0";

pub fn add_card(node: &Node) {
    node.rig.tree.uio(CARD, 0);
    node.mknod("/dev/uio0", "1:5");
}

#[test]
fn a_vendors_image_serves_beside_ours() {
    let (node, config) = edge();
    add_card(&node);
    let ours = Release::new(&node, "ours").install(&config);
    let mut theirs = Release::new(&node, "acme").with_made_up_sysfs(false);
    theirs.values["image"]["repository"] = json!("localhost/example");
    let theirs = theirs.install(UIO);
    node.expect("example.com/fuse", 20, 20);
    node.expect("example.com/uio", 1, 1);

    let script = format!("echo $UIO_CARDS $(head -c1 /dev/uio0 | wc -c) $( {OPEN_FUSE})");
    let limits = json!({ "example.com/uio": 1, "example.com/fuse": 1 });
    assert_eq!(node.output("asks", limits, &script), format!("{CARD} 1 opened"));
    assert_eq!(fs::read_to_string(node.rig.tree.pci_dir(CARD).join("reset")).unwrap(), "1");
    assert!(theirs.exec(&["verify", "/opt/devplugd/libdevplug_example.so"]).contains("passed"));
    ours.expect_no_complaint();
    theirs.expect_no_complaint();
}

#[test]
fn our_image_serves_a_library_from_a_vendors() {
    let node = Node::new(&[]);
    add_card(&node);
    let mut release = Release::new(&node, "joined").with_made_up_sysfs(false);
    release.values["libraries"] = json!(["localhost/example:test"]);
    let release = release.install(UIO);
    node.expect("example.com/uio", 1, 1);
    assert_eq!(node.output("asks", json!({ "example.com/uio": 1 }), "echo $UIO_CARDS"), CARD);
    release.expect_no_complaint();
}
