//! The backends, and what their devices need of the host.

use std::fs;
use std::path::Path;

use devplug_daemon::Settings;
use devplug_sdk::Value;
use devplug_status::{BackendStatus, BackendView, NodeSnapshot, counted};

use super::report::{Check, Report};

/// Words of the NVIDIA backend's reasons, each with the fix.
const NVML_FIXES: [(&str, &str); 5] = [
    ("is not under", "install the driver, or mount its root and name that with `driver_root`"),
    (
        "is not loaded",
        "run `modprobe nvidia`; a container must be privileged, or run under NVIDIA's runtime",
    ),
    ("differ in version", "reboot, or stop all GPU programs and reload the nvidia modules"),
    ("permission", "run privileged, or under NVIDIA's runtime"),
    ("does not exist", "see why the program that makes this path of `wait_for` has not"),
];

pub(super) fn examine(report: &mut Report, settings: &Settings, node: &NodeSnapshot) {
    let is_nvidia =
        |view: &BackendView| view.config.name == "nvidia" && view.config.library.is_none();
    for (view, _) in &node.backends {
        backend(
            report.check(if is_nvidia(view) { "nvml" } else { "backend" }),
            view,
            is_nvidia(view),
        );
    }
    if !node.backends.iter().any(|(view, _)| is_nvidia(view)) {
        report.check("nvml").skip("the NVIDIA backend is off");
    }
    let mut check = report.check("resources");
    let resources = node.resources(&node.device_views(), true);
    for resource in &resources {
        let sick = resource.devices.iter().filter(|device| !device.healthy).count();
        let trouble = (sick > 0).then(|| format!("{} unhealthy", counted(sick, "device")));
        if let Some(trouble) = resource.obstacle.clone().or(trouble) {
            check.warn(
                format!("{}: {trouble}", resource.name),
                format!("run `devplugd explain {}`", resource.name),
            );
        }
    }
    check
        .otherwise_ok(format!("{}, and all devices healthy", counted(resources.len(), "resource")));
    vfio(report, settings, node);
}

fn backend(mut check: Check, view: &BackendView, is_nvidia: bool) {
    let name = &view.config.name;
    let Some(reason) = view.reason() else {
        let count = view.report.offers.as_ref().map_or(0, |o| o.offered.len() + o.unoffered.len());
        return check.ok(format!("{name} finds {}", counted(count, "device")));
    };
    let known = NVML_FIXES.iter().find(|(words, _)| is_nvidia && reason.contains(words));
    let fix = match (known, &view.config.library, view.status()) {
        (Some((_, fix)), ..) => (*fix).to_owned(),
        (_, _, BackendStatus::Waiting) => {
            "provide what it waits for; it then starts by itself".to_owned()
        }
        (_, Some(library), _) => format!("run `devplugd verify {library}`"),
        _ if is_nvidia => {
            "see whether `nvidia-smi` works, and what `dmesg` says of NVRM".to_owned()
        }
        _ => "mount the host's /sys and /dev, and name them with --sysfs-root and --dev-root"
            .to_owned(),
    };
    check.fail(format!("{name} offers nothing: {reason}"), fix);
}

/// They matter if a device on offer is on VFIO, or an entry would take one that is.
fn vfio(report: &mut Report, settings: &Settings, node: &NodeSnapshot) {
    let entries = node.backends.iter().flat_map(|(view, _)| &view.config.entries);
    let keys = entries.flat_map(|entry| &entry.matches).flat_map(|selector| &selector.0).flatten();
    let mut patterns = keys.filter(|key| key.attribute == "driver").flat_map(|key| &key.patterns);
    let offers =
        node.backends.iter().flat_map(|(view, _)| &view.report.offers).flat_map(|all| &all.offered);
    let mut nodes = offers.flat_map(|offer| &offer.edits).flat_map(|edits| &edits.nodes);
    let is_used = patterns.any(|pattern| pattern.matches(&Value::from("vfio-pci")))
        || nodes.any(|node| node.host_path.as_str().starts_with("/dev/vfio/"));
    if !is_used {
        return ["iommu", "vfio"]
            .into_iter()
            .for_each(|name| report.check(name).skip("no resource uses VFIO"));
    }
    let sys: &Path = &settings.sysfs_root;
    let groups = fs::read_dir(sys.join("kernel/iommu_groups")).into_iter().flatten().flatten();
    let is_made_up = |group: &fs::DirEntry| {
        fs::read_to_string(group.path().join("name"))
            .is_ok_and(|name| name.trim() == "vfio-noiommu")
    };
    let (made_up, real): (Vec<_>, Vec<_>) = groups.partition(is_made_up);
    let turn_on =
        "turn on VT-d or AMD-Vi in the firmware, and boot with `intel_iommu=on iommu=pt` on Intel";
    match (real.len(), made_up.len()) {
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
