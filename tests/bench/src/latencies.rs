//! This module measures how long plugins take to answer and to react.

use std::thread::sleep;
use std::time::{Duration, Instant};

use devplug_testkit::proto::{
    ContainerPreferredAllocationRequest, Empty, PreferredAllocationRequest,
};
use devplug_testkit::{Gpus, Kubelet};

use crate::fake_node::{FakeNode, Hardware, add_vf, pf, serial_port};
use crate::plugin::Running;
use crate::results::{Results, median, rounds};
use crate::uevents;

/// A plugin that has not reacted by this time never does. The slowest known plugin needs two polls
/// of 5 s.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The pause between rounds, so that each round finds the plugin idle.
const REST: Duration = Duration::from_millis(400);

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
            Some([median(rounds(21, round)?)])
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
        let empty = rounds(501, |_| {
            let start = Instant::now();
            let reply =
                kubelet.call(&resource, async |to| to.get_device_plugin_options(Empty {}).await);
            reply.ok().map(|_| start.elapsed())
        });
        Some([choose(kubelet, 4)?, choose(kubelet, 8)?, median(empty?)])
    });
    let sizes = [1, 4, 12, 40];
    let names = sizes.map(|size| format!("Preferred allocation, {size} of 64 AMD partitions"));
    results.on(names.each_ref(), Hardware::amd(), |node, _| {
        let times: Option<Vec<Duration>> =
            sizes.iter().map(|size| choose(&node.kubelet, *size)).collect();
        <[Duration; 4]>::try_from(times?).ok()
    });
    names.iter().for_each(|row| results.compare_with_peers(row));
}

/// Returns the median time that the plugin takes to choose `size` of all devices of its resource.
fn choose(kubelet: &Kubelet, size: u8) -> Option<Duration> {
    let resource = kubelet.resources().pop()?;
    let choice = ContainerPreferredAllocationRequest {
        available: kubelet.seen(&resource).healthy(),
        must_include: Vec::new(),
        size: size.into(),
    };
    let round = |_| {
        let (choices, start) =
            (PreferredAllocationRequest { containers: vec![choice.clone()] }, Instant::now());
        let reply = kubelet.call(&resource, async |to| to.get_preferred_allocation(choices).await);
        (reply.ok()?.containers.first()?.ids.len() == usize::from(size)).then(|| start.elapsed())
    };
    Some(median(rounds(501, round)?))
}

pub fn hotplug(results: &mut Results) {
    let names = ["A serial port appears, to list", "A serial port goes, to list"];
    results.on(names, Hardware::serial(), |node, running| {
        let mut port = None;
        let announce =
            |action: &str| uevents::announce(action, &["SUBSYSTEM=tty", "DEVNAME=ttyUSB4"]);
        come_and_go(node, running, announce, || match port.take() {
            None => port = Some(node.rig.tree.plug(serial_port(4))),
            Some(dir) => node.rig.tree.unplug(&dir),
        })
    });
    let names = ["A VF appears among 128, to list", "A VF goes among 128, to list"];
    results.on(names, Hardware::nics(1, 128), |node, running| {
        let mut is_there = false;
        let announce = |action: &str| uevents::announce_pci(action, "0000:10:12.0");
        come_and_go(node, running, announce, || {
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
    announce: impl Fn(&str),
    mut toggle: impl FnMut(),
) -> Option<[Duration; 2]> {
    let mut step = |action: &str, count: usize, round: usize| {
        // The pause varies, or a plugin that polls would always be at the same point of its wait.
        sleep(REST / 4 + REST * u32::try_from(round * 3 % 7).ok()?);
        toggle();
        let start = Instant::now();
        announce(action);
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
    Some([comings, goings].map(median))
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
            Some([median(rounds(7, round)?)])
        });
    }
}
