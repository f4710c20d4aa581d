//! This module measures how long a claim takes to prepare, and what a change of health costs the API
//! server.

use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::dra::{ApiServer, Registry, Relay};
use serde_json::json;

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::Plugin;
use crate::results::{Results, median, rounds, time};

const DRIVER: &str = "devices.example.com";
const TIMEOUT: Duration = Duration::from_secs(120);
/// The daemon has nothing more to send once it has been quiet for this long.
const QUIET: Duration = Duration::from_secs(2);

pub fn claims_and_health(results: &mut Results) {
    for (size, hardware) in [("128", Hardware::nics(2, 64)), ("10,000", Hardware::nics(80, 125))] {
        let names = [
            format!("Prepare a claim, {size} VFs"),
            format!("From a cordon to the write of its taint, {size} VFs"),
            format!("API writes for that, and lists of ResourceSlices, {size} VFs"),
        ];
        results.add(names, Plugin::is_ours, |plugin| measure(plugin, hardware));
    }
}

fn measure(plugin: &Plugin, hardware: Hardware) -> Option<[String; 3]> {
    let (node, api) = (FakeNode::new(hardware), ApiServer::start());
    api.set_gates(&["DRADeviceTaints"]);
    let (relay, registry) =
        (node.rig.relay(api.port), Registry::start("/var/lib/kubelet".as_ref()));
    let running = plugin.start_dra(&node, DRIVER);
    until(|| !relay.writes().is_empty())?;
    settle(&relay)?;
    let slices = api.slices();
    let pool = &slices.first()?["spec"]["pool"]["name"];
    let devices = slices.iter().filter_map(|slice| slice["spec"]["devices"].as_array()).flatten();
    let devices = Vec::from_iter(devices);
    assert_eq!(devices.len(), hardware.vf_count());
    let spread = |round: usize, of: usize| devices[round * (devices.len() - 1) / of];

    let prepares = rounds(21, |round| {
        let (name, device) = (format!("claim{round}"), &spread(round, 20)["name"]);
        let result = json!({ "request": "main", "driver": DRIVER, "pool": pool, "device": device });
        api.put_claim(&name, json!({ "results": [result] }));
        api.put_pod(&name, json!({ "spec": {} }));
        api.reserve_claim(&name, &name);
        let start = Instant::now();
        registry.prepare(&name).ok()?;
        let took = start.elapsed();
        registry.unprepare(&name).ok()?;
        sleep(Duration::from_millis(200));
        Some(took)
    })?;
    settle(&relay)?;

    let cordons = rounds(5, |round| {
        let id = spread(round, 4)["attributes"]["id"]["string"].as_str()?;
        let (before, writes, start) =
            (relay.requests().len(), relay.writes().len(), Instant::now());
        running
            .ask("cordon")
            .args([id, "--reason=benchmark"])
            .output()
            .ok()?
            .status
            .success()
            .then_some(())?;
        until(|| relay.writes().len() > writes)?;
        let took = start.elapsed();
        settle(&relay)?;
        let calls = relay.requests().split_off(before);
        let calls = Vec::from_iter(calls.iter().filter(|line| !line.contains("watch=true")));
        let reads = calls.iter().filter(|line| line.starts_with("GET")).count();
        Some((took, (calls.len() - reads, reads)))
    })?;
    let (times, calls): (Vec<Duration>, Vec<(usize, usize)>) = cordons.into_iter().unzip();
    let (writes, reads) = calls.into_iter().max()?;
    Some([time(median(prepares)), time(median(times)), format!("{writes} and {reads}")])
}

fn until(is_done: impl Fn() -> bool) -> Option<()> {
    let start = Instant::now();
    while !is_done() {
        (start.elapsed() < TIMEOUT).then(|| sleep(Duration::from_millis(1)))?;
    }
    Some(())
}

/// Waits until the daemon watches its ResourceSlices, and makes no more calls.
fn settle(relay: &Relay) -> Option<()> {
    until(|| {
        let before = relay.requests().len();
        sleep(QUIET);
        let is_watching =
            relay.slice_requests().last().is_some_and(|line| line.contains("watch=true"));
        is_watching && relay.requests().len() == before
    })
}
