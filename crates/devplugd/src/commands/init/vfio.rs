//! This module proposes one resource for each model of card on VFIO, and each type of mediated
//! device.

use devplug_status::counted;

use super::draft::{Draft, Entry};
use super::found::{Found, group};

const ADVICE: &str = "\
Devices for virtual machines. List each resource under KubeVirt's permittedHostDevices,
with externalResourceProvider: true.";

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    // The VFs of NICs and accelerators are proposed for the sriov backend.
    let is_wanted = |one: &&Found| {
        one.can_be_offered() && (!one.has("kind", "vf") || one.has("class", "display"))
    };
    let selector = |one: Found| match one.has("kind", "mdev") {
        true => one.selector(&["kind", "mdev_type"]),
        false => one.selector(&["kind", "vendor", "device"]),
    };
    let groups = group(devices.iter().filter(is_wanted), selector);
    if groups.is_empty() {
        return draft.leave_backend_off("it finds no card on vfio-pci, and no mediated device");
    }
    draft.comment(ADVICE);
    draft.turn_backend_on("");
    for (selector, found) in groups {
        let words = Vec::from_iter(selector.iter().map(|(_, value)| value.as_str()));
        let class = found[0].values("mdev_name").chain(found[0].values("class")).next();
        draft.entry(&Entry {
            about: format!(
                "{}: {}.",
                counted(found.len(), "IOMMU group"),
                class.unwrap_or_default()
            ),
            name: words.join("_"),
            matches: vec![selector],
            ..Entry::default()
        });
    }
}
