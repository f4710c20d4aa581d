//! This module measures the memory and CPU time that plugins use.

use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::Gpus;
use devplug_testkit::dra::ApiServer;

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::{Plugin, Running};
use crate::results::{Figure, Results, median, rounds, time};
use crate::starts::median_start;
use crate::uevents;

/// The wait before a measurement. It outlasts devplugd's second scan and its period of quicker
/// polls.
pub const SETTLING: Duration = Duration::from_secs(20);
/// The length of a measurement, which is a whole number of devplugd's scan intervals.
const WINDOW: Duration = Duration::from_secs(60);

fn size(mebibytes: f64) -> String {
    format!("{mebibytes:.1} MiB")
}

/// Returns a machine with 8 GPUs and 128 VFs.
fn mixed(nvml_latency: Duration) -> Hardware {
    Hardware { nics: (2, 64), nvml_latency, ..Hardware::gpus(Gpus::Switched8) }
}

pub fn memory(results: &mut Results) {
    let whole = Hardware { serial_ports: 1, ..mixed(Duration::ZERO) };
    for (name, hardware) in [
        ("8 GPUs", Hardware::gpus(Gpus::Switched8)),
        ("8 GPUs, 128 VFs and a serial port", whole),
        ("1,024 VFs", Hardware::nics(8, 128)),
    ] {
        let names = ["Memory", "Private memory"].map(|what| format!("{what}, {name}"));
        results.on(names.each_ref(), hardware, |_, running| Some(settled_memory(running)));
        names.iter().for_each(|row| results.compare_with_peers(row));
    }
    let names = ["Memory", "Private memory"]
        .map(|what| format!("{what}, 8 GPUs, 128 VFs and a serial port, with [cluster]"));
    results.add(names, Plugin::is_ours, |plugin| {
        let (node, api) =
            (FakeNode::new(Hardware { is_in_cluster: true, ..whole }), ApiServer::start());
        let _relay = node.rig.relay(api.port);
        Some(settled_memory(&plugin.start(&node)?))
    });
}

/// Returns the medians of the proportional set size, and of the memory that no file backs.
fn settled_memory(running: &Running) -> [Figure; 2] {
    sleep(SETTLING);
    let sample = |_| {
        sleep(Duration::from_secs(1));
        (running.mebibytes("Pss"), running.mebibytes("Anonymous"))
    };
    let samples: (Vec<f64>, Vec<f64>) = (0..5).map(sample).collect();
    [samples.0, samples.1]
        .map(|mut all| Figure::mebibytes(*all.select_nth_unstable_by(2, f64::total_cmp).1))
}

pub fn idle(results: &mut Results) {
    for (name, hardware) in
        [("8 GPUs", Hardware::gpus(Gpus::Switched8)), ("8 GPUs and 128 VFs", mixed(Duration::ZERO))]
    {
        let row = format!("Idle CPU, {name}");
        results.on([&row], hardware, |node, running| {
            node.admit_pods(node.kubelet.resources().len())?;
            sleep(SETTLING + Duration::from_secs(5));
            let before = running.cpu();
            sleep(WINDOW);
            Some([Figure::percent(100.0 * (running.cpu() - before).div_duration_f64(WINDOW))])
        });
        results.compare_with_peers(&row);
    }
}

/// Measures how devplugd scales. This benchmark and those below it are too slow for the other
/// plugins.
pub fn scale(results: &mut Results) {
    let names = ["start to full list", "CPU of a later scan of all", "memory"];
    let names = names.map(|name| format!("1,000 and 10,000 VFs: {name}"));
    results.add(names, Plugin::is_ours, |plugin| {
        let measure = |pfs: u32| {
            let mut node = FakeNode::new(Hardware::nics(pfs, 125));
            let start = median_start(plugin, &mut node)?;
            node.wipe();
            let running = plugin.start(&node)?;
            let scan = |_| {
                let before = running.cpu();
                uevents::announce("change", &["SUBSYSTEM=pci"]);
                sleep(start * 2 + Duration::from_millis(600));
                Some(running.cpu() - before)
            };
            Some((start, median(rounds(7, scan)?), running.mebibytes("Pss")))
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
    results.add(["10,000 uevents of veths"], Plugin::is_ours, |plugin| {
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
    results.add(["Memory after 100, 1,000 and 10,000 reconnects"], Plugin::is_ours, |plugin| {
        let mut node = FakeNode::new(Hardware::gpus(Gpus::Switched8));
        let running = plugin.start(&node)?;
        let mut sizes: Vec<String> = Vec::new();
        for round in 1..=10_000 {
            node.kubelet.restart();
            node.until(running.devices, WINDOW)?;
            if [100, 1_000, 10_000].contains(&round) {
                sizes.push(size(running.mebibytes("Pss")));
            }
        }
        Some([sizes.join(", ")])
    });
}
