//! This module proposes one resource for the VFs of each PF and driver.

use std::collections::BTreeSet;

use devplug_status::counted;

use super::draft::{Draft, Entry};
use super::found::{Found, Selector, group};

/// Crypto and compression cards are in the classes `processor` and `encryption`.
pub(super) const SCAN_OPTIONS: &str =
    r#"classes = ["network", "accelerator", "processor", "encryption"]"#;

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    let usable = devices.iter().filter(|device| device.can_be_offered());
    let (parts, whole): (Vec<&Found>, Vec<&Found>) =
        usable.partition(|device| device.has("kind", "vf") || device.has("kind", "sf"));
    let nics =
        Vec::from_iter(whole.iter().filter_map(|nic| Some((nic.literal("interface")?, nic))));
    if parts.is_empty() {
        draft.leave_backend_off("it finds no virtual function (VF) that pods could get");
    } else {
        let classes = BTreeSet::from_iter(parts.iter().filter_map(|part| part.literal("class")));
        let is_default = classes.iter().all(|class| class == "network");
        draft.comment("Virtual functions (VFs) of NICs and accelerators. Those that the node uses are withheld.");
        draft.turn_backend_on(if is_default { "" } else { SCAN_OPTIONS });
    }
    for (selector, parts) in group(parts.into_iter(), selector) {
        draft.entry(&entry_of_parts(selector, &parts));
    }
    for (name, nic) in nics {
        let remark = if nic.has("kind", "pf") {
            "which has no VFs yet"
        } else {
            "which the node seems not to use"
        };
        draft.entry(&Entry {
            about: format!("Turn this on to give one pod the whole NIC {name}, {remark}."),
            matches: vec![nic.selector(&["interface"])],
            name,
            is_off: true,
            ..Entry::default()
        });
    }
}

/// A VF in a virtual machine has no PF, and is known only by its IDs.
fn selector(part: Found) -> Selector {
    let owner: &[&str] = match (part.literal("pf_name"), part.literal("pf_address")) {
        (Some(_), _) => &["pf_name", "pf_port_name"],
        (_, Some(_)) => &["pf_address"],
        _ => &["vendor", "device"],
    };
    part.selector(&[owner, &["kind", "driver"]].concat())
}

fn entry_of_parts(selector: Selector, parts: &[Found]) -> Entry {
    let first = parts[0];
    let owner = ["pf_port_name", "pf_name", "pf_address", "device"]
        .iter()
        .find_map(|name| first.literal(name));
    let (owner, driver) = (owner.unwrap_or_default(), first.literal("driver"));
    let (noun, kind) = if first.has("kind", "sf") { ("subfunction", "sf") } else { ("VF", "vf") };
    let is_vfio = driver.as_ref().is_some_and(|driver| driver.contains("vfio"));
    Entry {
        about: format!(
            "{} of {owner}, with {}.",
            counted(parts.len(), noun),
            driver.map_or("no driver".to_owned(), |name| format!("the driver {name}"))
        ),
        name: format!("{}_{owner}", if is_vfio { "vfio" } else { kind }),
        matches: vec![selector],
        rest: match parts.iter().all(|part| part.has("rdma", "true")) {
            true => "# options = { rdma = true }   # also grants the RDMA device files",
            false => "",
        },
        is_off: false,
    }
}
