//! This module measures how long Allocate takes while the daemon is busy with a large node.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use devplug_testkit::proto::{AllocateRequest, ContainerAllocateRequest, Empty};
use devplug_testkit::{Kubelet, entry, put};

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::{METRICS, Plugin};
use crate::results::Results;
use crate::starts::beside_busy_loops;
use crate::uevents;

const RESOURCE: &str = "example.com/pool0";
const CALLS: usize = 10_000;
/// The pause between calls. The resulting rate is still far above that at which a kubelet admits
/// pods.
const PAUSE: Duration = Duration::from_millis(1);
/// A scan, a scrape and a reload are asked for this often.
const LOAD_INTERVAL: Duration = Duration::from_millis(500);

pub fn under_load(results: &mut Results) {
    let hardware = Hardware { has_metrics: true, ..Hardware::nics(80, 125) };
    let names = [
        "Allocate at the 99.9th percentile, during scans of 10,000 VFs, scrapes and reloads",
        "Floor: an empty call at that percentile, under the same load",
        "Floor: an empty call at that percentile, with no load",
        "Floor: an empty call at that percentile, beside a busy loop on each core",
    ];
    results.add(names, Plugin::is_ours, |plugin| {
        let node = FakeNode::new(hardware);
        let _running = plugin.start(&node)?;
        sleep(Duration::from_secs(3));
        let ([_, idle], mut busy) = (percentiles(&node.kubelet)?, None);
        beside_busy_loops(|| busy = percentiles(&node.kubelet));
        let [allocate, empty] = thread::scope(|scope| {
            let calls = scope.spawn(|| percentiles(&node.kubelet));
            let config = fs::read_to_string(node.rig.path("config.toml")).ok()?;
            for round in (0..).take_while(|_| !calls.is_finished()) {
                // An event that names no device calls for a scan of all.
                uevents::announce("change", &["SUBSYSTEM=pci"]);
                let more = entry(
                    &format!("example.com/more{}", round % 2),
                    "sriov",
                    "match.vendor = \"15b3\"",
                );
                put(&node.rig.path("config.toml"), config.clone() + &more);
                scrape()?;
                sleep(LOAD_INTERVAL);
            }
            calls.join().ok()?
        })?;
        Some([allocate, empty, idle, busy?[1]])
    });
    names[1..3].iter().for_each(|floor| results.compare_rows(names[0], floor));
}

fn scrape() -> Option<()> {
    let (mut stream, mut reply) = (TcpStream::connect(METRICS).ok()?, String::new());
    write!(stream, "GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    reply.contains("devplugd_allocatable").then_some(())
}

/// Calls Allocate and an empty method in turn. Returns the 99.9th percentile of each.
fn percentiles(kubelet: &Kubelet) -> Option<[Duration; 2]> {
    let ids = kubelet.seen(RESOURCE).healthy();
    let timed = |call: &dyn Fn() -> bool| {
        sleep(PAUSE);
        let start = Instant::now();
        call().then(|| start.elapsed())
    };
    let round = |number: usize| {
        let ids = vec![ids[number % ids.len()].clone()];
        let request = AllocateRequest { containers: vec![ContainerAllocateRequest { ids }] };
        let allocate =
            || kubelet.call(RESOURCE, async |to| to.allocate(request.clone()).await).is_ok();
        let empty = || {
            kubelet.call(RESOURCE, async |to| to.get_device_plugin_options(Empty {}).await).is_ok()
        };
        Some((timed(&allocate)?, timed(&empty)?))
    };
    let times: (Vec<Duration>, Vec<Duration>) = (0..CALLS).map(round).collect::<Option<_>>()?;
    Some([times.0, times.1].map(|mut times| *times.select_nth_unstable(CALLS - CALLS / 1000).1))
}
