//! This module proposes one shared resource for each RDMA adapter.

use super::draft::{Draft, Entry};
use super::found::Found;

pub(super) fn propose(devices: &[Found], draft: &mut Draft) {
    // A VF and an EFA adapter each go to one pod, through other backends.
    let is_wanted =
        |one: &&Found| one.can_be_offered() && !one.has("kind", "vf") && !one.has("driver", "efa");
    let entry = |adapter: &Found| {
        let (key, name) = ["interface", "rdma_name"]
            .iter()
            .find_map(|key| Some((*key, adapter.literal(key)?)))?;
        Some(Entry {
            about: format!("The RDMA adapter of {name}."),
            name: format!("rdma_{name}"),
            matches: vec![vec![(key, name)]],
            rest: "replicas = 1000",
            is_off: false,
        })
    };
    let entries = Vec::from_iter(devices.iter().filter(is_wanted).filter_map(entry));
    if entries.is_empty() {
        return draft.leave_backend_off("it finds no RDMA adapter that pods could share");
    }
    draft.comment("RDMA adapters, each of which many pods can use at once.");
    draft.turn_backend_on("");
    entries.iter().for_each(|entry| draft.entry(entry));
}
