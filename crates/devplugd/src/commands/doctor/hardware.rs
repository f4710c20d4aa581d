//! This module checks each backend, each resource, and what VFIO devices need of the kernel.

use std::fs;
use std::path::Path;

use devplug_config::BackendConfig;
use devplug_daemon::Settings;
use devplug_sdk::{DoctorCheck, Value};
use devplug_status::{BackendStatus, BackendView, NodeSnapshot, counted};
use devplug_worker::Supervisor;

use super::report::Report;

pub(super) async fn examine(report: &mut Report, settings: &Settings, node: &NodeSnapshot) {
    for (view, _) in &node.backends {
        backend(report, view, own_check(&view.config, settings).await.as_ref());
    }
    for builtin in settings.config.features.backends {
        let mut configs = node.backends.iter().map(|(view, _)| &view.config);
        let is_on = configs.any(|config| config.name == builtin.name && config.library.is_none());
        if !is_on && let Some(check) = (builtin.doctor_check)() {
            let message = format!("the {} backend is off", builtin.name.to_uppercase());
            report.check(check.name()).skip(&message);
        }
    }
    let mut check = report.check("resources");
    let resources = node.resources(&node.device_views(), true);
    for resource in &resources {
        let unhealthy = resource.devices.iter().filter(|device| !device.healthy).count();
        let problem =
            (unhealthy > 0).then(|| format!("{} unhealthy", counted(unhealthy, "device")));
        if let Some(problem) = resource.obstacle.clone().or(problem) {
            check.warn(
                format!("{}: {problem}", resource.name),
                format!("run `devplugd explain {}`", resource.name),
            );
        }
    }
    check
        .otherwise_ok(format!("{}, and all devices healthy", counted(resources.len(), "resource")));
    vfio(report, settings, node);
}

/// Returns the check that the backend brings, if any.
async fn own_check(config: &BackendConfig, settings: &Settings) -> Option<DoctorCheck> {
    if config.library.is_none() {
        return (settings.config.features.backend(&config.name)?.doctor_check)();
    }
    // A library that could not describe itself would only fail or hang again.
    config.description.as_ref()?;
    Supervisor::new(settings.launch(config)).doctor_check().await.ok()?
}

fn backend(report: &mut Report, view: &BackendView, own: Option<&DoctorCheck>) {
    let mut check = report.check(own.map_or("backend", DoctorCheck::name));
    let name = &view.config.name;
    let Some(reason) = view.reason() else {
        let count = view.report.offers.as_ref().map_or(0, |offers| offers.device_count());
        return check.ok(format!("{name} finds {}", counted(count, "device")));
    };
    let fix = if let Some(fix) = own.and_then(|own| own.fix_for(reason)) {
        fix.to_owned()
    } else if view.status() == BackendStatus::Waiting {
        "provide what it waits for; it then starts by itself".to_owned()
    } else if let Some(fix) = own.and_then(DoctorCheck::default_fix) {
        fix.to_owned()
    } else if let Some(library) = &view.config.library {
        format!("run `devplugd verify {library}`")
    } else {
        "mount the host's /sys and /dev, and name them with --sysfs-root and --dev-root".to_owned()
    };
    check.fail(format!("{name} offers nothing: {reason}"), fix);
}

/// Runs the checks `iommu` and `vfio`. They apply if an offered device is bound to VFIO, or if an
/// entry of the config would match such a device.
fn vfio(report: &mut Report, settings: &Settings, node: &NodeSnapshot) {
    let entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries);
    let keys = entries.flat_map(|entry| &entry.matches).flat_map(|selector| &selector.0).flatten();
    let mut patterns = keys.filter(|key| key.attribute == "driver").flat_map(|key| &key.patterns);
    let offers = node.offered();
    let mut device_files = offers.flat_map(|offer| &offer.edits).flat_map(|edits| &edits.nodes);
    let is_used = patterns.any(|pattern| pattern.matches(&Value::from("vfio-pci")))
        || device_files.any(|file| file.host_path.as_str().starts_with("/dev/vfio/"));
    if !is_used {
        return ["iommu", "vfio"]
            .into_iter()
            .for_each(|name| report.check(name).skip("no resource uses VFIO"));
    }
    let sys: &Path = &settings.sysfs_root;
    let groups = fs::read_dir(sys.join("kernel/iommu_groups")).into_iter().flatten().flatten();
    let is_noiommu = |group: &fs::DirEntry| {
        fs::read_to_string(group.path().join("name"))
            .is_ok_and(|name| name.trim() == "vfio-noiommu")
    };
    let (noiommu, real): (Vec<_>, Vec<_>) = groups.partition(is_noiommu);
    let turn_on =
        "turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt` on Intel";
    match (real.len(), noiommu.len()) {
        (0, 0) => report.check("iommu").fail("the kernel has no IOMMU groups", turn_on),
        (_, 1..) => report
            .check("iommu")
            .warn("VFIO runs with no IOMMU, so a pod can reach all memory", turn_on),
        (count, _) => {
            report.check("iommu").ok(format!("the kernel has {}", counted(count, "group")))
        }
    }
    match sys.join("bus/pci/drivers/vfio-pci").exists() {
        true => report.check("vfio").ok("the driver vfio-pci is loaded"),
        false => report.check("vfio").fail(
            "the driver vfio-pci is not loaded",
            "run `modprobe vfio-pci`, add it to /etc/modules-load.d, and bind the devices to it",
        ),
    }
}
