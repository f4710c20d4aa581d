//! This module measures what the change of one VF costs, as the node grows.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::costs::SETTLING;
use crate::fake_node::{FakeNode, Hardware, pf};
use crate::plugin::Plugin;
use crate::results::{Results, median};
use crate::uevents;

const TIMEOUT: Duration = Duration::from_secs(15);
/// A change's CPU time is counted for this long after its list, so that deferred work counts too.
const AFTERMATH: Duration = Duration::from_millis(700);
const CHANGES: usize = 30;

pub fn one_vf(results: &mut Results) {
    for (shape, is_one_resource) in [("a resource for each PF", false), ("one resource", true)] {
        let [few, many] = [("1,000", 8), ("10,000", 80)].map(|(size, pfs)| {
            let hardware = Hardware { is_one_resource, ..Hardware::nics(pfs, 125) };
            let names = ["CPU", "time to list"]
                .map(|what| format!("One VF changes among {size}, {shape}: {what}"));
            results
                .add(names.each_ref(), Plugin::is_ours, |plugin| measure(plugin, hardware, bind));
            names
        });
        results.compare_rows(&many[0], &few[0]);
    }
}

/// Binds or unbinds a VF of a made-up tree. Each `number` is on another PF.
fn bind(node: &FakeNode, number: usize, is_bound: bool) {
    let pf = pf(u32::try_from(number).unwrap() % node.hardware.nics.0);
    let vf = format!("{}:0a.0", &pf[..7]);
    node.rig.tree.bind(&vf, is_bound.then_some("iavf"));
    uevents::announce_pci(if is_bound { "bind" } else { "unbind" }, &vf);
}

/// Takes one VF after another from its driver and gives it back, while pods have other VFs. Returns
/// the medians of the CPU time, and of the time from the end of `bind` to the list.
pub fn measure(
    plugin: &Plugin,
    hardware: Hardware,
    bind: impl Fn(&FakeNode, usize, bool),
) -> Option<[Duration; 2]> {
    let node = FakeNode::new(hardware);
    let running = plugin.start(&node)?;
    node.admit_pods(8)?;
    sleep(SETTLING);
    let change = |round: usize| {
        let (cpu, is_bound) = (running.cpu(), round % 2 == 1);
        bind(&node, round / 2, is_bound);
        let start = Instant::now();
        let listed = node.until(running.devices - usize::from(!is_bound), TIMEOUT)?;
        sleep(AFTERMATH);
        Some((running.cpu() - cpu, listed.saturating_duration_since(start)))
    };
    let (cpu, times): (Vec<Duration>, Vec<Duration>) =
        (0..CHANGES).map(change).collect::<Option<_>>()?;
    Some([cpu, times].map(median))
}
