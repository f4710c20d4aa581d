//! This module builds the edits of the optional features that an entry can give every container.

use devplug_sdk::{CdiEntry, DeviceId, Edits, Error, Merge, Mount, Node, Value, Variable};

use super::device_files::DeviceFiles;
use super::driver_files::DriverFiles;
use super::names::{cdi_kind, list_mount};
use super::options::EditOptions;
use crate::driver::root::Root;

/// A feature's name is also its CDI class and, in capitals, the end of its environment variable's
/// name.
struct Feature {
    name: &'static str,
    device_files: &'static [&'static str],
    files: &'static [&'static str],
}

const FEATURES: [Feature; 3] = [
    Feature {
        name: "gds",
        device_files: &["nvidia-fs*"],
        files: &["/run/udev", "/etc/cufile.json"],
    },
    Feature {
        name: "mofed",
        device_files: &["infiniband/uverbs*", "infiniband/rdma_cm"],
        files: &[],
    },
    Feature { name: "gdrcopy", device_files: &["gdrdrv"], files: &[] },
];

/// Adds the features that the entry switches on.
pub(super) fn add_switches(
    edits: &mut Edits,
    options: &EditOptions,
    root: &Root,
    device_files: &DeviceFiles,
) -> Result<(), Error> {
    for feature in FEATURES.iter().filter(|feature| options.is_on(feature.name)) {
        let name = format!("NVIDIA_{}", feature.name.to_uppercase());
        edits.env.push(Variable::new(&name, "enabled", Merge::Set)?);
        let nodes: Vec<Node> = feature
            .device_files
            .iter()
            .flat_map(|pattern| device_files.matching(pattern))
            .collect();
        if !nodes.is_empty() {
            let mut files = DriverFiles::new(root);
            feature.files.iter().for_each(|path| files.add(path, path, true));
            let mounts = files.mounts.into_values().collect();
            add_cdi_device(edits, options, (feature.name, "all"), nodes, mounts)?;
        }
    }
    Ok(())
}

/// Adds the entry's IMEX channels, and returns the device files of those that the node lacks.
pub(super) fn add_imex_channels(
    edits: &mut Edits,
    options: &EditOptions,
    device_files: &DeviceFiles,
) -> Result<Vec<String>, Error> {
    let channels = options.request.options.get("imex_channels").map(Value::items);
    let mut missing = Vec::new();
    for channel in channels.unwrap_or_default().iter().map(Value::to_string) {
        let name = format!("nvidia-caps-imex-channels/channel{channel}");
        let nodes = device_files.present([name.as_str()]);
        if nodes.is_empty() {
            missing.push(format!("/dev/{name}"));
            continue;
        }
        if options.env_var {
            edits.env.push(Variable::new("NVIDIA_IMEX_CHANNELS", &channel, Merge::Join)?);
        }
        if options.mounts {
            edits.mounts.push(list_mount(&format!("imex/{channel}"))?);
        }
        if options.device_files {
            edits.nodes.extend_from_slice(&nodes);
        }
        add_cdi_device(edits, options, ("imex-channel", &channel), nodes, Vec::new())?;
    }
    Ok(missing)
}

fn add_cdi_device(
    edits: &mut Edits,
    options: &EditOptions,
    (class, name): (&str, &str),
    nodes: Vec<Node>,
    mounts: Vec<Mount>,
) -> Result<(), Error> {
    let (kind, name) = (cdi_kind(class)?, DeviceId::fit(name));
    edits.cdi_names.extend(options.request.cdi.then(|| kind.name_of(&name)));
    let entry = CdiEntry { kind, name: Some(name), nodes, mounts, env: Vec::new() };
    edits.cdi_entries.push(entry.into());
    Ok(())
}
