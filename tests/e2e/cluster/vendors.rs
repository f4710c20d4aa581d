//! This test has the real kubelet call a library's `prepare`.

use std::fs;

use devplug_testkit::eventually_eq;
use serde_json::json;

use crate::node::Node;

#[test]
fn a_container_starts_only_after_its_card_was_reset() {
    let node = Node::new(&[]);
    node.rig.tree.uio("0000:5e:00.0", 0);
    node.mknod("/dev/uio0", "1:5");
    node.rig.rust_library("libuio.so", "example");
    node.rig.config("[backend.uio]\nlibrary = \"$RIG/libuio.so\"");
    let _daemon = node.rig.daemon();
    node.expect("example.com/uio", 1, 1);

    let reset = node.rig.tree.pci_dir("0000:5e:00.0").join("reset");
    fs::remove_file(&reset).unwrap();
    fs::create_dir(&reset).unwrap();
    let seen = node.observe(json!({ "example.com/uio": 1 }), "echo $UIO_CARDS $(ls /dev/uio*)");
    let waiting = || node.pod("holder", "{.status.containerStatuses[0].state.waiting.message}");
    eventually_eq(true, || waiting().contains("cannot reset 0000:5e:00.0"));
    assert_eq!(seen(), "");

    fs::remove_dir(&reset).unwrap();
    // This makes the kubelet try again now.
    node.lab(&["kubectl", "annotate", "pod", "holder", "mended=yes"]);
    eventually_eq("0000:5e:00.0 /dev/uio0\n", seen);
    assert_eq!(fs::read_to_string(&reset).unwrap(), "1");
}
