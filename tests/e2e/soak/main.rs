//! Long runs against the real kubelet, on request: `tests/lab/e2e soak`. They print the figures of
//! docs/reliability.md.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/node.rs"]
mod node;

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use devplug_testkit::{Daemon, Signal, eventually, eventually_eq};
use serde_json::{Value, json};

use node::{Node, VFS, container};

/// Follows one resource in the kubelet's log.
struct KubeletLog {
    start: usize,
}

impl KubeletLog {
    fn from_now() -> Self {
        Self { start: Self::text().len() }
    }

    fn text() -> String {
        fs::read_to_string("/var/log/kubelet.log").unwrap()
    }

    /// The milliseconds from each teardown to the next list, sorted. Fails if a registration ever
    /// overtook the teardown before it, which leaves the resource silently stopped.
    fn gaps(&self) -> Vec<f64> {
        let (mut gaps, mut down, mut is_connected) = (Vec::new(), None, true);
        for line in Self::text()[self.start..].lines().filter(|line| line.contains(VFS)) {
            let time = || {
                line[6..21]
                    .split(':')
                    .fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap())
            };
            if line.contains("Endpoint became unhealthy") {
                (down, is_connected) = (Some(time()), false);
            } else if line.contains("Device plugin connected") {
                assert!(
                    !std::mem::replace(&mut is_connected, true),
                    "a registration came before the teardown: {line}"
                );
            } else if line.contains("State pushed for device plugin") {
                gaps.extend(down.take().map(|down| (time() - down).rem_euclid(86_400.0) * 1000.0));
            }
        }
        gaps.sort_by(f64::total_cmp);
        gaps
    }

    fn report(&self, what: &str, expected: usize) {
        eventually_eq(expected, || self.gaps().len());
        let gaps = self.gaps();
        println!(
            "{expected} {what}: gap median {:.1} ms, longest {:.1} ms",
            gaps[expected / 2],
            gaps[expected - 1]
        );
    }
}

fn start(node: &Node) -> Daemon {
    let daemon = node.rig.daemon();
    daemon.expect_count("registered with the kubelet", 1);
    daemon
}

fn hand_over(node: &Node, old: &mut Daemon) {
    // So that the kubelet has had the list.
    old.await_scans("sriov");
    let new = start(node);
    assert!(std::mem::replace(old, new).stop(Signal::SIGTERM).success());
}

fn pods(node: &Node) -> Vec<Value> {
    let list: Value =
        serde_json::from_str(&node.lab(&["kubectl", "get", "pods", "-ojson"])).unwrap();
    list["items"].as_array().unwrap().clone()
}

/// Runs `work` while `background` repeats on each of `threads` threads.
fn beside(threads: usize, background: impl Fn() + Sync, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&done);
        for _ in 0..threads {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    background()
                }
            });
        }
        work();
    });
}

#[test]
fn fifty_kubelet_restarts_kill_no_pod() {
    // Room for every probe: a kubelet that has just started frees no deleted pod's device.
    let node = Node::with_vfs("replicas = 30");
    let daemon = start(&node);
    node.expect(VFS, 60, 60);
    for n in 0..4 {
        // Two of them fail once: the kubelet kills such pods if it readmits them with no plugin.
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
        pods(&node).iter().map(state).collect::<Vec<_>>()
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

#[test]
fn handovers_when_idle_and_under_a_stream_of_pods() {
    let node = Node::with_vfs("replicas = 100");
    let mut daemon = start(&node);
    node.expect(VFS, 200, 200);
    let log = KubeletLog::from_now();
    for _ in 0..20 {
        // About a second, for the node to be idle again.
        (0..6).for_each(|_| daemon.await_scans("sriov"));
        hand_over(&node, &mut daemon);
    }
    log.report("idle handovers", 20);

    let (log, began, created) =
        (KubeletLog::from_now(), std::time::Instant::now(), std::sync::atomic::AtomicUsize::new(0));
    let create = || {
        // Bound already, so that the scheduler cannot hold a pod back during the gap.
        let main = container("main", json!({ VFS: 1 }), "true");
        let spec =
            json!({ "nodeName": "127.0.0.1", "restartPolicy": "Never", "containers": [main] });
        node.create(&format!("pod-{}", created.load(Ordering::Relaxed)), spec);
        created.fetch_add(1, Ordering::Relaxed);
    };
    beside(1, create, || {
        for round in 1..=20 {
            eventually_eq(true, || created.load(Ordering::Relaxed) >= round * 3);
            hand_over(&node, &mut daemon);
        }
    });
    let seconds = began.elapsed().as_secs_f64();
    log.report("handovers under a stream of pods", 20);
    let ended = eventually("the pods to end", || {
        Some(pods(&node))
            .filter(|pods| {
                pods.iter().all(|pod| {
                    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
                })
            })
            .ok_or(())
    });
    let rejected: Vec<&Value> = ended
        .iter()
        .filter(|pod| pod["status"]["phase"] == "Failed")
        .map(|pod| &pod["status"]["message"])
        .collect();
    println!(
        "{} pods in {seconds:.0} s, of which {} were rejected {rejected:?}",
        ended.len(),
        rejected.len()
    );
    assert!(node.admit("afterwards").starts_with("0000"));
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
            // Past the time within which a loss counts as a failed attempt and is backed off.
            (0..2).for_each(|_| daemon.await_scans("sriov"));
            node.sockets().iter().for_each(|socket| drop(fs::remove_file(socket)));
            eventually_eq(round + 1, || {
                daemon.log().matches("registered with the kubelet").count()
            });
        }
        log.report("reconnects under load", 500);
        node.admit("after-reconnects");
        let log = KubeletLog::from_now();
        (0..500).for_each(|_| hand_over(&node, &mut daemon));
        log.report("handovers under load", 500);
        node.admit("after-handovers");
    });
}
