//! This module checks the NVIDIA backend against a machine's real GPUs. It changes no setting of
//! theirs, and all that the daemon writes goes to the rig's directory.

mod findings;
mod kernel;
mod smi;
mod spec;

use std::collections::BTreeSet;
use std::path::Path;

pub use findings::Findings;
use findings::text;

use crate::{Rig, entry, eventually_eq};

const RESOURCE: &str = "nvidia.com/gpu";

/// Compares the devices with those that `smi` reports, serves them to the stand-in kubelet, and runs
/// a kernel on each with what a container would get. `settings` go in `[backend.nvidia]`, and `host`
/// stands for `/` in the paths of device files.
pub fn check_gpus(rig: &Rig, smi: &Path, settings: &str, host: &Path) -> Findings {
    let mut findings = Findings::default();
    let entry =
        entry(RESOURCE, "nvidia", "cdi = true\noptions.hand_over = [\"variable\", \"nodes\"]");
    // Only a container runtime can run hooks.
    rig.config(&format!("[backend.nvidia]\ndisable_cdi_hooks = \"all\"\nscan_interval = \"500ms\"\n{settings}\n{entry}"));
    match smi::compare(rig, smi, &mut findings) {
        Ok(healthy) if !healthy.is_empty() => serve(rig, &healthy, host, &mut findings),
        Ok(_) => findings.check(false, "there is no healthy device to serve"),
        Err(reason) => findings.check(false, reason),
    }
    findings.note("MPS is not checked, because it would change the GPUs' compute mode");
    findings
}

fn serve(rig: &Rig, healthy: &BTreeSet<String>, host: &Path, findings: &mut Findings) {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(RESOURCE).listed);
    let listed = BTreeSet::from_iter(kubelet.seen(RESOURCE).healthy());
    findings.check(
        listed == *healthy,
        format!("the kubelet's first list has {} healthy devices", listed.len()),
    );
    let grant = match kubelet.admit("pod", RESOURCE, listed.len()) {
        Ok(admitted) => admitted.grant,
        Err(refusal) => {
            return findings.check(false, format!("a pod is refused: {}", refusal.message()));
        }
    };
    let variable = grant.env.get("NVIDIA_VISIBLE_DEVICES").cloned().unwrap_or_default();
    let named = BTreeSet::from_iter(variable.split(',').map(str::to_owned));
    findings.check(named == listed, format!("a pod gets NVIDIA_VISIBLE_DEVICES={variable}"));

    let specs = spec::read_all(&rig.path("cdi"), host);
    let nodes = grant.nodes.iter().map(|node| host.join(&node.host_path[1..]));
    let in_specs = specs.values().flat_map(|edits| edits.paths.values().cloned());
    let (present, missing): (BTreeSet<_>, BTreeSet<_>) =
        nodes.chain(in_specs).partition(|path| path.exists());
    findings.check(
        !present.is_empty(),
        format!("{} of the paths that a pod gets exist", present.len()),
    );
    missing
        .iter()
        .for_each(|path| findings.check(false, format!("{} does not exist", path.display())));
    findings
        .check(grant.cdi_devices.len() == listed.len(), "a pod gets a CDI name for each device");
    let mut has_run = false;
    for name in grant.cdi_devices.iter().map(|device| &device.name) {
        findings.check(specs.contains_key(name), format!("{name} is in the spec"));
        if let Some((edits, (_, id))) = specs.get(name).zip(name.split_once('=')) {
            has_run |= kernel::check(rig, id, edits, findings);
        }
    }
    findings.check(has_run, "a kernel ran on at least one device");
    daemon.await_scans("nvidia");
    let is_unchanged = BTreeSet::from_iter(kubelet.seen(RESOURCE).healthy()) == listed;
    findings.check(is_unchanged, "the same devices are healthy after the kernels");
    daemon
        .records("the backend warns")
        .iter()
        .for_each(|record| findings.note(text(&record["warning"])));
}
