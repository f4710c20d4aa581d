//! This module turns the spec of the NodeDevices object into cordons. They are saved like any
//! others, so that they hold while the API server is away.

use std::time::SystemTime;

use devplug_inventory::Cordon;
use devplug_k8s::report::{CordonRequest, NodeDevicesSpec, NodeReport, Problem, ProblemKind};
use devplug_sdk::text::abridge;
use devplug_status::NodeSnapshot;

/// Returns the cordons that `spec` asks of `instance`, and adds those that name no device to
/// `report`.
pub fn resolve(
    node: &NodeSnapshot,
    spec: &NodeDevicesSpec,
    instance: &str,
    report: &mut NodeReport,
) -> Vec<Cordon> {
    report.observed_generation = spec.generation;
    let all = std::cell::LazyCell::new(|| node.device_views());
    let mut cordons = Vec::new();
    for CordonRequest { device: name, backend, reason } in &spec.cordons {
        // A cordon stays on the device that it first found, even if that is gone or is renumbered.
        let known = node.cordons.iter().find(|known| {
            known.in_node_devices.as_ref() == Some(name)
                && backend.as_ref().is_none_or(|one| *one == known.backend)
        });
        let found = known.cloned().map(Ok).unwrap_or_else(|| {
            let (backend, device) = node.find_for_cordon(&all, name, backend.as_deref(), false)?;
            Ok::<_, String>(Cordon::new(backend, device, String::new(), SystemTime::now()))
        });
        match found {
            Ok(cordon) => {
                let reason = reason.clone().filter(|reason| !reason.trim().is_empty());
                let reason = reason.unwrap_or("its NodeDevices object says so".to_owned());
                cordons.push(Cordon { reason, in_node_devices: Some(name.clone()), ..cordon });
            }
            // The device may be another instance's.
            Err(_) if spec.instance.as_ref().is_some_and(|owner| owner != instance) => {}
            Err(why) => report.problems.push(Problem {
                kind: ProblemKind::Misconfigured,
                message: format!("cannot cordon {:?}: {why}", abridge(name, 100)),
            }),
        }
    }
    cordons
}
