//! This test passes bytes between a pod and the far end of a USB serial adapter's cable.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use devplug_testkit::{Signal, entry, eventually_eq};
use serde_json::{Value, json};

use crate::PATIENT;
use crate::machine::{Adapter, sh};
use crate::node::{Node, OUTSIDE};
use crate::pod::Pod;

const MODEM: &str = "example.com/modem";

/// Plugs in an adapter. Returns it with the far end of its cable, which QEMU serves over TCP.
fn plug(port: u16, serial: &str) -> (Adapter, TcpStream) {
    let tcp_port = 7000 + port;
    let address =
        json!({ "type": "inet", "data": { "host": "127.0.0.1", "port": tcp_port.to_string() } });
    let socket = json!({ "addr": address, "server": true, "wait": false });
    let adapter =
        Adapter::plug_into(port.into(), serial, json!({ "type": "socket", "data": socket }));
    let cable = TcpStream::connect((OUTSIDE, tcp_port)).unwrap();
    cable.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    (adapter, cable)
}

/// Sends a line from the pod to the far end, and another one back.
#[track_caller]
fn converse(pod: &Pod, mut cable: &TcpStream, word: &str) {
    assert_eq!(pod.run("stty -F /dev/modem raw -echo clocal"), "");
    pod.send(&format!("exec 3<>/dev/modem; echo {word}? >&3"));
    let mut heard = String::new();
    BufReader::new(cable).read_line(&mut heard).unwrap();
    assert_eq!(heard, format!("{word}?\n"));
    cable.write_all(format!("{word}!\n").as_bytes()).unwrap();
    assert_eq!(pod.run("head -n1 <&3"), format!("{word}!"));
}

#[test]
fn a_usb_serial_adapter_works_in_a_pod_and_again_after_a_replug_and_a_container_restart() {
    let rule =
        "match = { subsystem = \"tty\", serial = \"A\" }\noptions.container_path = \"/dev/modem\"";
    let node = Node::new(&format!("[backend.udev]\n{PATIENT}\n{}", entry(MODEM, "udev", rule)));
    let mut daemon = node.rig.daemon();
    let (adapter, cable) = plug(1, "A");
    node.expect(MODEM, 1, 1);
    let pod = Pod::start(&node, "modem", json!({ MODEM: 1 }));
    assert_eq!(pod.run("stat -c %T /dev/modem"), "0");
    converse(&pod, &cable, "first");
    let holders = json!([{ "namespace": "default", "pod": "modem", "container": "main" }]);
    let device = || node.devices(MODEM).remove(0);
    eventually_eq(holders.clone(), || device()["holders"].take());
    assert_eq!(device()["replugged"], Value::Null);

    // The kernel keeps the adapter's number for as long as the pod has the file open.
    drop(adapter);
    node.expect(MODEM, 1, 0);
    let (_adapter, cable) = plug(2, "A");
    node.expect(MODEM, 1, 1);
    assert_eq!(sh("ls /dev/ttyUSB*"), "/dev/ttyUSB1");
    assert_eq!(pod.run("echo >&3 || echo >/dev/modem || echo dead").lines().last(), Some("dead"));
    Pod::create(&node, "rival", json!({ MODEM: 1 })).await_unschedulable();

    eventually_eq(holders.clone(), || device()["replugged"]["holders"].take());
    // A daemon that did not see the replug can tell from the ages of the file and the container.
    assert!(daemon.stop(Signal::SIGTERM).success());
    let daemon = node.rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", MODEM);
    eventually_eq(holders.clone(), || device()["replugged"]["holders"].take());

    pod.restart();
    assert_eq!(pod.run("stat -c %T /dev/modem"), "1");
    converse(&pod, &cable, "second");
    eventually_eq(Value::Null, || device()["replugged"].take());
    assert_eq!(device()["holders"], holders);
}
