//! This suite has long runs against the real kubelet, which `tests/lab/e2e soak` starts on request.
//! They print the figures of docs/reliability.md.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../cluster/kubelet_log.rs"]
mod kubelet_log;
#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/node.rs"]
mod node;
mod stream;

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use devplug_testkit::{Daemon, OtherPlugin, Signal, beside, eventually_eq};
use serde_json::{Value, json};

use kubelet_log::{KubeletLog, report};
use node::{Node, VFS, container};

fn start(node: &Node) -> Daemon {
    let daemon = node.rig.daemon();
    daemon.expect_count("registered with the kubelet", 1);
    daemon
}

fn hand_over(node: &Node, old: &mut Daemon) {
    // This wait makes sure that the kubelet has received the list.
    old.await_scans("sriov");
    let new = start(node);
    assert!(std::mem::replace(old, new).stop(Signal::SIGTERM).success());
}

/// Hands over to a daemon with the bridge off. The old one must have it off too.
fn hand_over_with_a_gap(node: &Node, old: &mut Daemon) {
    old.await_scans("sriov");
    let new = start_without_bridge(node);
    assert!(std::mem::replace(old, new).stop(Signal::SIGTERM).success());
}

fn start_without_bridge(node: &Node) -> Daemon {
    let daemon = node.rig.daemon_with(&["--bridge=false"]);
    daemon.expect_count("registered with the kubelet", 1);
    daemon
}

#[test]
fn fifty_kubelet_restarts_kill_no_pod() {
    // There are replicas for every probe pod, because a kubelet that has just started frees no
    // deleted pod's device.
    let node = Node::with_vfs("replicas = 30");
    let daemon = start(&node);
    node.expect(VFS, 60, 60);
    for n in 0..4 {
        // Two of the pods fail once, because the kubelet kills such pods if it readmits them with
        // no plugin.
        let script = if n < 2 {
            "exec sleep 9999"
        } else {
            "test -e /mark/ran && exec sleep 9999; touch /mark/ran; exit 1"
        };
        let mut main = container("main", json!({ VFS: 1 }), script);
        main["volumeMounts"] = json!([{ "name": "mark", "mountPath": "/mark" }]);
        node.create(
            &format!("pod-{n}"),
            json!({ "containers": [main], "volumes": [{ "name": "mark", "emptyDir": {} }] }),
        );
    }
    let states = || {
        let state = |pod: &Value| {
            let container = &pod["status"]["containerStatuses"][0];
            format!(
                "{} {} {}",
                pod["status"]["phase"],
                container["restartCount"],
                container["state"]["running"].is_object()
            )
        };
        node.pods().iter().map(state).collect::<Vec<_>>()
    };
    let expected = [0, 0, 1, 1].map(|restarts| format!("\"Running\" {restarts} true"));
    eventually_eq(expected.to_vec(), states);
    for round in 1..=50 {
        node.lab(&["restart-kubelet", if round % 2 == 0 { "KILL" } else { "TERM" }]);
        daemon.expect_count("registered with the kubelet", round + 1);
        // The kubelet admits a new pod only after it has readmitted the old ones.
        node.admit("probe");
        node.lab(&["kubectl", "delete", "pod", "probe", "--wait=false"]);
        eventually_eq(expected.to_vec(), states);
    }
    println!("50 kubelet restarts: 4 of 4 pods still run, with no new container restart");
}

/// Calls `hand_over` 20 times while new pods arrive. Returns the messages of the rejected pods.
fn among_pods(node: &Node, mut hand_over: impl FnMut(usize)) -> Vec<String> {
    let (began, created) = (Instant::now(), AtomicUsize::new(0));
    let create = || {
        node.create_bound(&format!("pod-{}", created.load(Ordering::Relaxed)), VFS);
        created.fetch_add(1, Ordering::Relaxed);
    };
    beside(1, create, || {
        for round in 1..=20 {
            eventually_eq(true, || created.load(Ordering::Relaxed) >= round * 3);
            hand_over(round);
        }
    });
    let (time, count, rejected) = (began.elapsed(), created.into_inner(), node.failures());
    println!("{count} pods in {time:.0?}, of which {} were rejected {rejected:?}", rejected.len());
    assert!(node.admit("afterwards").starts_with("0000"));
    rejected
}

#[test]
fn handovers_without_the_bridge_when_idle_and_among_pods() {
    let node = Node::with_vfs("replicas = 100");
    let mut daemon = start_without_bridge(&node);
    node.expect(VFS, 200, 200);
    let log = KubeletLog::from_now();
    for _ in 0..20 {
        // This takes about a second, which lets the node become idle again.
        (0..6).for_each(|_| daemon.await_scans("sriov"));
        hand_over_with_a_gap(&node, &mut daemon);
    }
    report("idle handovers without the bridge", log.gaps(20, 20));

    let log = KubeletLog::from_now();
    among_pods(&node, |_| hand_over_with_a_gap(&node, &mut daemon));
    report("handovers without the bridge among pods", log.gaps(20, 20));
}

#[test]
fn handovers_among_pods() {
    let node = Node::with_vfs("replicas = 100");
    let mut daemon = start(&node);
    node.expect(VFS, 200, 200);
    let log = KubeletLog::from_now();
    assert_eq!(among_pods(&node, |_| hand_over(&node, &mut daemon)), [""; 0]);
    assert_eq!(log.teardowns(), 0);
}

#[test]
fn swaps_from_another_plugin_and_back_among_pods() {
    let node = Node::with_vfs("replicas = 100");
    let ids = Vec::from_iter((0..200).map(|n| format!("0000:3b:02.{}::{}", n / 100, n % 100)));
    let ids = Vec::from_iter(ids.iter().map(String::as_str));
    let start_other = |socket: &str| {
        OtherPlugin::start(&Path::new("/var/lib/kubelet/device-plugins").join(socket), VFS, &ids)
    };
    let swap = |other: OtherPlugin, is_known: bool| {
        let daemon = start(&node);
        daemon.expect_count("took over from another plugin", is_known.into());
        daemon.await_scans("sriov");
        drop(other);
        daemon.expect_count("registered with the kubelet", 2);
        daemon.await_scans("sriov");
        daemon
    };
    let mut daemon = swap(start_other("example.com_vf.sock"), true);
    node.expect(VFS, 200, 200);
    node.hold("holder");
    let log = KubeletLog::from_now();
    let rejected = among_pods(&node, |_| {
        let other = start_other("example.com_vf.sock");
        daemon.await_scans("sriov");
        daemon.stop(Signal::SIGTERM);
        daemon = swap(other, true);
    });
    assert_eq!((rejected.len(), log.teardowns()), (0, 0));

    // The name of this socket does not tell the resource.
    let mut gaps = Vec::new();
    for _ in 0..20 {
        daemon.stop(Signal::SIGTERM);
        node.expect(VFS, 200, 0);
        let other = start_other("unknown.sock");
        node.expect(VFS, 200, 200);
        let log = KubeletLog::from_now();
        daemon = swap(other, false);
        gaps.extend(log.gaps(1, 1));
    }
    report("swaps from an unknown plugin", gaps);
    let holder = node.pod("holder", "{.status.phase} {.status.containerStatuses[0].restartCount}");
    assert_eq!(holder, "Running 0");
}

#[test]
fn a_thousand_reconnects_and_handovers_under_cpu_load() {
    let node = Node::with_vfs("");
    let mut daemon = start(&node);
    node.expect(VFS, 2, 2);
    let spinners = 2 * thread::available_parallelism().unwrap().get();
    beside(spinners, std::hint::spin_loop, || {
        let log = KubeletLog::from_now();
        for round in 1..=500 {
            // This wait outlasts the time within which a lost registration counts as a failed
            // attempt and is backed off.
            (0..2).for_each(|_| daemon.await_scans("sriov"));
            node.sockets().iter().for_each(|socket| drop(fs::remove_file(socket)));
            eventually_eq(round + 1, || {
                daemon.log().matches("registered with the kubelet").count()
            });
        }
        report("reconnects under load", log.gaps(500, 0));
        node.admit("after-reconnects");
        let log = KubeletLog::from_now();
        (0..250).for_each(|_| hand_over(&node, &mut daemon));
        println!("250 handovers under load: {} teardowns", log.teardowns());
        node.admit("after-bridges");
        hand_over_with_a_gap(&node, &mut daemon);
        let log = KubeletLog::from_now();
        (0..250).for_each(|_| hand_over_with_a_gap(&node, &mut daemon));
        report("handovers without the bridge under load", log.gaps(250, 250));
        node.admit("after-handovers");
    });
}
