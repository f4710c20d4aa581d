//! These tests cover the udev backend.

mod bundles;
pub mod cookbook;
mod devices;
mod imported;
mod paths;
mod replugs;
mod usb;
pub mod vendors;

use std::path::PathBuf;

use devplug_testkit::Usb;
use devplug_testkit::proto::ContainerAllocateResponse;

use crate::*;

const BOOTLOADER: (u32, u32) = (0x1a6e, 0x089a);
const CORAL: (u32, u32) = (0x18d1, 0x9302);

fn adapter(port: u32, serial: Option<&str>, tty: u32) -> Usb<'_> {
    Usb { bus: 1, port, serial, tty }
}

/// Makes a symbolic link at a path below `/dev`.
fn dev_link(rig: &Rig, name: &str, target: &str) {
    let link = rig.path("dev").join(name);
    std::fs::create_dir_all(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(target, link).unwrap();
}

/// Adds a sound card in PCI slot `slot`, with its control file and these PCM files.
fn sound_card(rig: &Rig, slot: u32, number: u32, pcms: &[&str]) -> PathBuf {
    let card = rig.tree.pci(&format!("0000:00:{slot:02x}.0"), (0x8086, 0x293e), 0x04_0300, 0);
    let pcms = pcms.iter().map(|pcm| format!("pcmC{number}{pcm}"));
    for (index, name) in (0..).zip([format!("controlC{number}")].into_iter().chain(pcms)) {
        let minor = 32 * number + index;
        rig.tree.node(Some(&card), "sound", &format!("snd/{name}"), &format!("116:{minor}"));
    }
    card
}

/// Returns what a container gets if it starts now, as `host:container:permissions` in the order of
/// the container's paths. A mount has `ro` or `mount` in place of the permissions.
fn files(rig: &Rig, grant: &ContainerAllocateResponse) -> Vec<String> {
    let target = |path: &String| match path.starts_with("/dev") {
        true => path.clone(),
        false => std::fs::read_link(path).map_or("missing".into(), |to| to.display().to_string()),
    };
    let nodes = grant.nodes.iter();
    let nodes =
        nodes.map(|n| format!("{}:{}:{}", target(&n.host_path), n.container_path, n.permissions));
    let mounts = grant.mounts.iter().map(|m| {
        format!("{}:{}:{}", m.host_path, m.container_path, if m.read_only { "ro" } else { "mount" })
    });
    let specs = grant.cdi_devices.iter().filter_map(|device| cdi::resolve(rig, &device.name));
    let in_specs = specs.flat_map(|edits| edits["deviceNodes"].as_array().unwrap().clone());
    let in_specs = in_specs
        .map(|n| ["hostPath", "path", "permissions"].map(|key| n[key].as_str().unwrap()).join(":"));
    nodes.chain(mounts).chain(in_specs).collect()
}

/// Returns why `explain` says that no pod can get the resource.
fn obstacle(rig: &Rig, resource: &str) -> String {
    let outcome = rig.run(&["explain", resource, "--json"]);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    report["resources"][0]["obstacle"].as_str().unwrap_or_default().to_owned()
}
