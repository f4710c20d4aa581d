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
    const FLOOR: &str = "Floor: six sysfs reads of each of 1,024 VFs";
    let row = measure(results, "1,024 VFs in 8 resources", VFS);
    results.add([FLOOR], Plugin::is_ours, |_| {
        let _node = FakeNode::new(VFS);
        Some([median(rounds(15, |_| Some(bare_reads()))?)])
    });
    results.compare_rows(&row, FLOOR);
}

pub fn on_a_busy_host(results: &mut Results) {
    let cores = available_parallelism().map_or(1, usize::from);
    beside(cores, std::hint::spin_loop, || drop(measure(results, "1,024 VFs, busy host", VFS)));
}

/// Adds a row, and returns its name.
fn measure(results: &mut Results, name: &str, hardware: Hardware) -> String {
    let row = format!("Start to full list, {name}");
    results.add(
        [&row],
        |plugin| plugin.devices(hardware) > 0,
        |plugin| Some([median_start(plugin, &mut FakeNode::new(hardware))?]),
    );
    results.compare_with_peers(&row);
    row
}

pub fn median_start(plugin: &Plugin, node: &mut FakeNode) -> Option<Duration> {
    let round = |_| {
        node.wipe();
        Some(plugin.start(node)?.took)
    };
    Some(median(rounds(15, round)?))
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
