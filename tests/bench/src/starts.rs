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
    measure(results, "8 GPUs", Hardware::gpus(Gpus::Switched8));
    measure(results, "64 AMD partitions", Hardware::amd());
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
    let cores = available_parallelism().map_or(1, usize::from);
    beside(cores, std::hint::spin_loop, || measure(results, "1,024 VFs, busy host", VFS));
}

fn measure(results: &mut Results, name: &str, hardware: Hardware) {
    let row = format!("Start to full list, {name}");
    results.add(
        [&row],
        |plugin| plugin.devices(hardware) > 0,
        |plugin| Some([median_start(plugin, &mut FakeNode::new(hardware))?]),
    );
    results.compare_with_peers(&row);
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
