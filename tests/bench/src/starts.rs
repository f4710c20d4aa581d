//! This module measures how long plugins take from their start to a full device list.

use std::fs;
use std::thread::available_parallelism;
use std::time::{Duration, Instant};

use devplug_testkit::{Gpus, beside};

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::Plugin;
use crate::results::{Results, median, rounds};

const VFS: Hardware = Hardware::nics(8, 128);

pub fn gpus(results: &mut Results) {
    for (name, hardware) in
        [("8 GPUs", Hardware::gpus(Gpus::Switched8)), ("64 AMD partitions", Hardware::amd())]
    {
        let can = |plugin: &Plugin| plugin.devices(hardware) > 0;
        let (plugins, mut node) = (
            Vec::from_iter(results.plugins.iter().filter(|one| can(one))),
            FakeNode::new(hardware),
        );
        // The plugins take turns, because a shared machine's speed drifts.
        let round = |_| Some(Vec::from_iter(plugins.iter().map(|plugin| start(plugin, &mut node))));
        let times = rounds(101, round).unwrap_or_default();
        let mut columns =
            (0..).map(|column| times.iter().map(|round| round[column]).collect::<Option<_>>());
        let row = format!("Start to full list, {name}");
        results.add([&row], can, |_| Some([median(columns.next()??)]));
        results.compare_with_peers(&row);
    }
}

pub fn vfs(results: &mut Results) {
    beside_bare_reads(results, "1,024 VFs", VFS);
}

/// Measures starts and bare reads in turn, because a shared machine's speed drifts.
pub fn beside_bare_reads(results: &mut Results, name: &str, hardware: Hardware) {
    let (row, floor) = (
        format!("Start to full list, {name}"),
        format!("Floor: six sysfs reads of each of {name}"),
    );
    results.add(
        [&row, &floor],
        |plugin| plugin.devices(hardware) > 0,
        |plugin| {
            let mut node = FakeNode::new(hardware);
            let times = rounds(15, |_| Some((start(plugin, &mut node)?, bare_reads())))?;
            let (starts, reads): (Vec<Duration>, Vec<Duration>) = times.into_iter().unzip();
            Some([starts, reads].map(median))
        },
    );
    results.compare_with_peers(&row);
    results.compare_rows(&row, &floor);
}

pub fn on_a_busy_host(results: &mut Results) {
    const ROW: &str = "Start to full list, 1,024 VFs, busy host";
    let measure = |plugin: &Plugin| Some([median_start(plugin, &mut FakeNode::new(VFS))?]);
    beside_busy_loops(|| results.add([ROW], |plugin| plugin.devices(VFS) > 0, measure));
    results.compare_with_peers(ROW);
}

/// Runs `work` while there is a busy loop for each core.
pub fn beside_busy_loops(work: impl FnOnce()) {
    beside(available_parallelism().map_or(1, usize::from), std::hint::spin_loop, work);
}

pub fn median_start(plugin: &Plugin, node: &mut FakeNode) -> Option<Duration> {
    Some(median(rounds(15, |_| start(plugin, node))?))
}

fn start(plugin: &Plugin, node: &mut FakeNode) -> Option<Duration> {
    node.wipe();
    Some(plugin.start(node)?.took)
}

fn bare_reads() -> Duration {
    let start = Instant::now();
    for function in fs::read_dir("/sys/bus/pci/devices").unwrap().flatten() {
        let files = ["vendor", "device", "class", "numa_node"];
        drop(files.map(|name| fs::read(function.path().join(name))));
        drop(["driver", "iommu_group"].map(|name| fs::read_link(function.path().join(name))));
    }
    start.elapsed()
}
