//! These tests give real pods the devices of some of the cookbook's configs.

use std::fs;

use serde_json::json;

use crate::PATIENT;
use crate::machine::sh;
use crate::node::Node;
use crate::pod::Pod;

/// Returns a node with the cookbook's config for this resource.
fn node_for(resource: &str) -> Node {
    let blocks = include_str!("../../../docs/cookbook.md").split("```");
    let mut configs = blocks.filter_map(|block| block.strip_prefix("toml\n[backend.udev]"));
    let config = configs.find(|config| config.contains(&format!("\"{resource}\""))).unwrap();
    Node::new(&format!("[backend.udev]\n{PATIENT}{config}"))
}

#[test]
fn a_pod_gets_tun_before_its_module_loads_and_loads_it_by_opening_the_file() {
    const TUN: &str = "example.com/tun";
    let is_loaded = || fs::exists("/sys/class/misc/tun").unwrap();
    // At boot, systemd makes this file in the same way.
    sh(
        "modprobe -r tun; mkdir -p /dev/net; rm -f /dev/net/tun; mknod -m 666 /dev/net/tun c 10 200",
    );
    let node = node_for(TUN);
    let _daemon = node.rig.daemon();
    node.expect(TUN, 100, 100);
    let pod = Pod::start(&node, "vpn", json!({ TUN: 1 }));
    let id = node.devices(TUN)[0]["id"].clone();
    assert!(!is_loaded());

    assert_eq!(pod.run("true <>/dev/net/tun && echo opened"), "opened");
    assert!(is_loaded());
    // A new scan finds the file in sysfs, and must take it for the device that the pod holds.
    assert_eq!(node.rig.devices()["resources"][0]["devices"][0]["id"], id);
    pod.restart();
    assert_eq!(pod.run("true <>/dev/net/tun && echo opened"), "opened");
    node.expect(TUN, 100, 100);
}

#[test]
fn each_of_two_pods_sees_its_own_sound_card_as_card_0() {
    const MICROPHONE: &str = "example.com/microphone";
    let node = node_for(MICROPHONE);
    let _daemon = node.rig.daemon();
    sh("modprobe snd-ens1370");
    node.expect(MICROPHONE, 2, 2);
    let pods = ["one", "two"].map(|name| Pod::create(&node, name, json!({ MICROPHONE: 1 })));

    let numbers = |card| format!("stat -c %t:%T /dev/snd/controlC{card} /dev/snd/pcmC{card}D0c");
    let mut seen = pods.each_ref().map(|pod| {
        pod.await_running(0);
        let open_all = "cd /dev/snd; for file in *; do true <$file && echo $file; done";
        assert_eq!(pod.run(open_all), "controlC0\npcmC0D0c\ntimer");
        pod.run(&numbers(0))
    });
    let mut cards = [0, 1].map(|card| sh(&numbers(card)));
    seen.sort();
    cards.sort();
    assert_eq!(seen, cards);
}
