//! This test opens devices in a pod as KubeVirt would, from the variables and files of its grant.

use devplug_testkit::{entry, eventually_eq};
use serde_json::json;

use crate::PATIENT;
use crate::machine::{Adapter, sh};
use crate::node::Node;
use crate::pod::Pod;

const CARD: &str = "example.com/card";
const STICK: &str = "example.com/stick";

fn bind(function: u32, driver: &str) {
    sh(&format!(
        "cd /sys/bus/pci/devices/0000:00:13.{function}; echo {driver} >driver_override
         echo 0000:00:13.{function} >/sys/bus/pci/drivers_probe"
    ));
}

#[test]
fn a_pod_opens_both_functions_of_its_iommu_group_and_its_usb_device() {
    let card = entry(
        CARD,
        "vfio",
        "match.vendor = \"1234\"\noptions.sibling_resource = \"example.com/other\"",
    );
    let stick = entry(
        STICK,
        "udev",
        "match = { subsystem = \"usb\", serial = \"K\" }\noptions.kubevirt = true",
    );
    let node = Node::new(&format!(
        "[backend.vfio]\n{PATIENT}\n[backend.udev]\n{PATIENT}\n{card}\n{stick}"
    ));
    let (_daemon, _adapter) = (node.rig.daemon(), Adapter::plug(1, "K"));
    (0..2).for_each(|function| bind(function, "vfio-pci"));
    node.expect(CARD, 1, 1);
    node.expect(STICK, 1, 1);
    eventually_eq(false, || {
        node.rig.devices()["resources"][0]["devices"][0]["attributes"]["siblings"].is_null()
    });

    let pod = Pod::with_tools(&node, "vm", json!({ CARD: 1, STICK: 1 }));
    pod.await_running(0);
    assert_eq!(
        pod.run("/io/open_vfio /dev/vfio/[0-9]* $PCI_RESOURCE_EXAMPLE_COM_CARD $PCI_RESOURCE_EXAMPLE_COM_OTHER"),
        "0000:00:13.0 1234:11e8\n0000:00:13.1 1b36:0005"
    );
    // A raw USB file starts with the device's descriptor, which has its IDs at byte 8.
    let file =
        "$(printf /dev/bus/usb/%03d/%03d $(echo $USB_RESOURCE_EXAMPLE_COM_STICK | tr : ' '))";
    assert_eq!(pod.run(&format!("head -c12 {file} | tail -c4 | od -An -tx2")), "0403 6001");
}
