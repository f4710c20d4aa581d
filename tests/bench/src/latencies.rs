//! This module measures how long plugins take to start, to answer and to react.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::proto::{
    ContainerPreferredAllocationRequest, Empty, PreferredAllocationRequest,
};
use devplug_testkit::{FakeNvml, Gpus};

use crate::fake_node::{FakeNode, Hardware, add_vf, pf, serial_port};
use crate::plugin::{Kind, Running};
use crate::{Results, median, rounds, time, uevents};

/// A plugin that has not reacted by this time never does. The slowest known plugin needs two polls
/// of 5 s.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The pause between rounds, so that each round finds the plugin idle.
const REST: Duration = Duration::from_millis(400);

impl Results {
    /// Starts each plugin that can serve `hardware`, and fills the rows `names` with `measure`.
    pub fn on<const N: usize>(
        &mut self,
        names: [&str; N],
        hardware: Hardware,
        mut measure: impl FnMut(&mut FakeNode, &Running) -> Option<[String; N]>,
    ) {
        self.add(
            names,
            |plugin| plugin.devices(hardware) > 0,
            |plugin| {
                let mut node = FakeNode::new(hardware);
                let running = plugin.start(&node)?;
                measure(&mut node, &running)
            },
        );
    }
}

pub fn start(results: &mut Results) {
    let large = Hardware::nics(8, 128);
    for (name, hardware) in
        [("1,024 VFs in 8 resources", large), ("8 GPUs", Hardware::gpus(Gpus::Switched8))]
    {
        results.add(
            [&format!("Start to full list, {name}")],
            |plugin| plugin.devices(hardware) > 0,
            |plugin| {
                let mut node = FakeNode::new(hardware);
                let round = |_| {
                    node.wipe();
                    Some(plugin.start(&node)?.took)
                };
                Some([time(median(rounds(15, round)?))])
            },
        );
    }
    results.add(
        ["Floor: six sysfs reads of each of 1,024 VFs"],
        |plugin| plugin.kind == Kind::Devplugd,
        |_| {
            let _node = FakeNode::new(large);
            Some([time(median(rounds(15, |_| Some(bare_reads()))?))])
        },
    );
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

pub fn reconnect(results: &mut Results) {
    for (name, hardware) in [
        ("8 GPUs", Hardware::gpus(Gpus::Switched8)),
        ("128 VFs", Hardware::nics(1, 128)),
        ("4 serial ports", Hardware::serial()),
    ] {
        results.on([&format!("New kubelet.sock to list, {name}")], hardware, |node, running| {
            let round = |_| {
                sleep(REST);
                node.kubelet.stop();
                sleep(REST / 4);
                node.kubelet.start();
                Some(node.until(running.devices, TIMEOUT)? - node.kubelet.totals().started)
            };
            Some([time(median(rounds(21, round)?))])
        });
    }
}

pub fn prefer(results: &mut Results) {
    let names = [
        "Preferred allocation, 4 of 16 GPUs",
        "Preferred allocation, 8 of 16 GPUs",
        "Floor: an empty call",
    ];
    results.on(names, Hardware::gpus(Gpus::Switched16), |FakeNode { kubelet, .. }, _| {
        let resource = kubelet.resources().pop()?;
        let choose = |size: u8| {
            let available = Vec::from_iter((0..16).map(FakeNvml::uuid));
            let choice = ContainerPreferredAllocationRequest {
                available,
                must_include: Vec::new(),
                size: size.into(),
            };
            rounds(501, |_| {
                let (choices, start) = (
                    PreferredAllocationRequest { containers: vec![choice.clone()] },
                    Instant::now(),
                );
                let reply =
                    kubelet.call(&resource, async |to| to.get_preferred_allocation(choices).await);
                (reply.ok()?.containers.first()?.ids.len() == usize::from(size))
                    .then(|| start.elapsed())
            })
        };
        let empty = rounds(501, |_| {
            let start = Instant::now();
            let reply =
                kubelet.call(&resource, async |to| to.get_device_plugin_options(Empty {}).await);
            reply.ok().map(|_| start.elapsed())
        });
        Some([choose(4)?, choose(8)?, empty?].map(|times| time(median(times))))
    });
}

pub fn hotplug(results: &mut Results) {
    let names = ["A serial port appears, to list", "A serial port goes, to list"];
    results.on(names, Hardware::serial(), |node, running| {
        let mut port = None;
        come_and_go(node, running, &["SUBSYSTEM=tty", "DEVNAME=ttyUSB4"], || match port.take() {
            None => port = Some(node.rig.tree.plug(serial_port(4))),
            Some(dir) => node.rig.tree.unplug(&dir),
        })
    });
    let names = ["A VF appears among 128, to list", "A VF goes among 128, to list"];
    results.on(names, Hardware::nics(1, 128), |node, running| {
        let mut is_there = false;
        come_and_go(node, running, &["SUBSYSTEM=pci"], || {
            is_there = !is_there;
            if is_there { add_vf(&node.rig, 0, 128) } else { node.rig.tree.remove_vf(&pf(0), 128) }
        })
    });
}

/// Returns the median times from a device's arrival and from its removal to the next list. `toggle`
/// adds the device or removes it again.
fn come_and_go(
    node: &FakeNode,
    running: &Running,
    keys: &[&str],
    mut toggle: impl FnMut(),
) -> Option<[String; 2]> {
    let mut step = |action: &str, count: usize, round: usize| {
        // The pause varies, or a plugin that polls would always be at the same point of its wait.
        sleep(REST / 4 + REST * u32::try_from(round * 3 % 7).ok()?);
        toggle();
        let start = Instant::now();
        uevents::announce(action, keys);
        Some(node.until(count, TIMEOUT)?.saturating_duration_since(start))
    };
    let round = |number: usize| {
        Some((
            step("add", running.devices + 1, number)?,
            step("remove", running.devices, number + 3)?,
        ))
    };
    let (comings, goings): (Vec<Duration>, Vec<Duration>) =
        (0..5).map(round).collect::<Option<_>>()?;
    Some([comings, goings].map(|times| time(median(times))))
}

pub fn xid(results: &mut Results) {
    for (name, latency) in [("", 0), (", NVML at 5 ms a call", 5)] {
        let hardware = Hardware {
            nvml_latency: Duration::from_millis(latency),
            ..Hardware::gpus(Gpus::Switched8)
        };
        results.on([&format!("XID to list, 8 GPUs{name}")], hardware, |node, running| {
            sleep(2 * REST);
            // Each card can fail once.
            let round = |card: usize| {
                sleep(2 * REST);
                let start = Instant::now();
                node.nvml.as_ref()?.xid(card.try_into().ok()?, 79);
                Some(node.until(running.devices - card - 1, TIMEOUT)? - start)
            };
            Some([time(median(rounds(7, round)?))])
        });
    }
}
