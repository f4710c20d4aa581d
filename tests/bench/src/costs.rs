//! This module measures the memory and CPU time that plugins use.

use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::Gpus;

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::{Kind, Plugin};
use crate::{Results, median, rounds, time, uevents};

/// The wait before a measurement. It outlasts devplugd's second scan and its period of quicker
/// polls.
const SETTLING: Duration = Duration::from_secs(20);
/// The length of a measurement, which is a whole number of devplugd's scan intervals.
const WINDOW: Duration = Duration::from_secs(30);

fn size(mebibytes: f64) -> String {
    format!("{mebibytes:.1} MiB")
}

fn is_ours(plugin: &Plugin) -> bool {
    plugin.kind == Kind::Devplugd
}

/// Returns a machine with 8 GPUs and 128 VFs.
fn mixed(nvml_latency: Duration) -> Hardware {
    Hardware { nics: (2, 64), nvml_latency, ..Hardware::gpus(Gpus::Switched8) }
}

pub fn memory(results: &mut Results) {
    for (name, hardware) in [
        ("8 GPUs", Hardware::gpus(Gpus::Switched8)),
        ("1,024 VFs", Hardware::nics(8, 128)),
        ("4 serial ports", Hardware::serial()),
    ] {
        results.on([&format!("Memory, {name}")], hardware, |_, running| {
            sleep(SETTLING);
            let sample = |_| {
                sleep(Duration::from_secs(1));
                running.mebibytes()
            };
            let mut samples = Vec::from_iter((0..5).map(sample));
            samples.sort_by(f64::total_cmp);
            Some([size(samples[2])])
        });
    }
}

pub fn idle(results: &mut Results) {
    for (name, latency) in [("", 0), (", NVML at 5 ms a call", 5)] {
        let hardware = mixed(Duration::from_millis(latency));
        results.on([&format!("Idle CPU, 8 GPUs and 128 VFs{name}")], hardware, |node, running| {
            for resource in node.kubelet.resources() {
                let first = node.kubelet.seen(&resource).healthy().remove(0);
                node.kubelet.allocate("pod", &resource, &[&first]).ok()?;
            }
            sleep(SETTLING + Duration::from_secs(5));
            let before = running.cpu();
            sleep(WINDOW);
            Some([format!("{:.3}%", 100.0 * (running.cpu() - before).div_duration_f64(WINDOW))])
        });
    }
}

/// Measures how devplugd scales. This benchmark and those below it are too slow for the other
/// plugins.
pub fn scale(results: &mut Results) {
    let names = ["start to full list", "CPU of a later scan", "memory"];
    let names = names.map(|name| format!("1,000 and 10,000 VFs: {name}"));
    results.add(names.each_ref().map(String::as_str), is_ours, |plugin| {
        let measure = |pfs: u32| {
            let mut node = FakeNode::new(Hardware::nics(pfs, 125));
            let round = |_| {
                node.wipe();
                Some(plugin.start(&node)?.took)
            };
            let start = median(rounds(7, round)?);
            node.wipe();
            let running = plugin.start(&node)?;
            let scan = |_| {
                let before = running.cpu();
                uevents::announce("change", &["SUBSYSTEM=pci"]);
                sleep(start * 2);
                Some(running.cpu() - before)
            };
            Some((start, median(rounds(7, scan)?), running.mebibytes()))
        };
        let (few, many) = (measure(8)?, measure(80)?);
        let times = |a: Duration, b: Duration| {
            format!("{}, {} ({:.1}×)", time(a), time(b), b.div_duration_f64(a))
        };
        let sizes = format!("{}, {} ({:.1}×)", size(few.2), size(many.2), many.2 / few.2);
        Some([times(few.0, many.0), times(few.1, many.1), sizes])
    });
}

pub fn storm(results: &mut Results) {
    let hardware = Hardware { serial_ports: 4, ..mixed(Duration::ZERO) };
    results.add(["10,000 uevents of veths"], is_ours, |plugin| {
        let node = FakeNode::new(hardware);
        let running = plugin.start(&node)?;
        sleep(Duration::from_secs(1));
        let (cpu, lists, start) = (running.cpu(), node.kubelet.totals().lists, Instant::now());
        uevents::storm(10_000);
        let took = start.elapsed();
        sleep(Duration::from_millis(200));
        let lists = node.kubelet.totals().lists - lists;
        Some([format!("{lists} lists, {} of CPU in {}", time(running.cpu() - cpu), time(took))])
    });
}

pub fn leak(results: &mut Results) {
    results.add(["Memory after 100, 1,000 and 10,000 reconnects"], is_ours, |plugin| {
        let mut node = FakeNode::new(Hardware::gpus(Gpus::Switched8));
        let running = plugin.start(&node)?;
        let mut sizes: Vec<String> = Vec::new();
        for round in 1..=10_000 {
            node.kubelet.restart();
            node.until(running.devices, WINDOW)?;
            if [100, 1_000, 10_000].contains(&round) {
                sizes.push(size(running.mebibytes()));
            }
        }
        Some([sizes.join(", ")])
    });
}
