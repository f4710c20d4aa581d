//! This module keeps a backend's CDI specs up to date. All of its functions block.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use devplug_inventory::Offer;
use devplug_sdk::DeviceId;
use serde_json::Value;
use tracing::info;

use crate::cdi::{SpecBuilder, host_paths};
use crate::directory::{Failures, Synced, cannot_write, entries};
use crate::other_instances;
use devplug_node::Layout;
use devplug_node::atomic_write;
use devplug_node::checkpoint::Reply;

/// The ID of a device that needs a spec, and the name of its entry there. A device with no entry
/// needs only the spec's shared edits.
type DependentDevice<'a> = (&'a DeviceId, Option<&'a DeviceId>);

/// Writes one spec for each CDI kind, so that a device which moves between resources of one kind is
/// never in two specs. A device that is gone is left out, and the backend's other specs are
/// removed.
pub(crate) fn sync(
    layout: &Layout,
    backend: &str,
    offers: &[Arc<Offer>],
    replies: &[Reply],
) -> Synced {
    let prefix = layout.cdi_prefix(backend);
    let is_ours = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
    };
    let (mut stale, others): (BTreeSet<PathBuf>, _) = entries(&layout.cdi_dir).partition(is_ours);
    let kinds =
        replies.iter().flat_map(Reply::cdi_names).filter_map(|name| Some(name.split_once('=')?.0));
    // Another program may have the spec of any other kind that a reply names.
    let named = BTreeSet::from_iter(kinds.filter(|kind| layout.is_own_cdi_kind(kind)));
    let (mut failed, mut is_in_use) = (Failures::new(), !named.is_empty());
    if stale.is_empty() && named.is_empty() && !offers.iter().any(|offer| may_need_spec(offer)) {
        return Synced { failed, is_in_use };
    }
    for (kind, (builder, dependents)) in &builders(layout, offers) {
        let path = layout.cdi_spec(backend, kind);
        // Pods admitted before the config turned CDI off still name the spec's devices.
        if dependents.is_empty() && !stale.contains(&path) && !named.contains(kind.as_str()) {
            continue;
        }
        let Some(Ok(spec)) = builder.render(kind) else { continue };
        stale.remove(&path);
        is_in_use = true;
        // A runtime resolves no name that is in two specs. Renaming leaves no moment with both,
        // or with neither.
        let conventional = layout.conventional_cdi_spec(kind);
        if !dependents.is_empty() && fs::rename(&conventional, &path).is_ok() {
            info!(path = conventional.to_str(), "replaced another program's CDI spec");
        }
        if let Err(error) = atomic_write::publish(&path, &spec) {
            let right = salvage(&path, &spec, offers).unwrap_or_default();
            let is_written = |(_, name): &&DependentDevice| {
                name.map_or(!right.is_empty(), |name| right.contains(&name.file_name()))
            };
            let unwritten = dependents.iter().filter(|dependent| !is_written(dependent));
            failed.extend(unwritten.map(|(id, _)| ((*id).clone(), cannot_write(&path, &error))));
        }
        let mut same_kind =
            others.iter().filter(|other| !dependents.is_empty() && layout.is_spec_of(other, kind));
        let outcome = same_kind.try_for_each(|other| {
            other_instances::take_over(other, kind, &builder.names())
                .map_err(|error| format!("cannot change {}: {error}", other.display()))
        });
        if let Err(reason) = outcome {
            failed.extend(dependents.iter().map(|(id, _)| ((*id).clone(), reason.clone())));
        }
    }
    stale.iter().for_each(|spec| _ = fs::remove_file(spec));
    Synced { failed, is_in_use }
}

/// The options of a claim can call for a spec that the offer itself does not.
pub(crate) fn may_need_spec(offer: &Offer) -> bool {
    offer.cdi.is_on() || !offer.variants.is_empty()
}

/// Returns the spec of each CDI kind, with the devices that need it.
fn builders<'a>(
    layout: &Layout,
    offers: &'a [Arc<Offer>],
) -> BTreeMap<String, (SpecBuilder<'a>, Vec<DependentDevice<'a>>)> {
    let mut builders: BTreeMap<String, (SpecBuilder, Vec<DependentDevice>)> = BTreeMap::new();
    for offers in offers.chunk_by(|one, next| one.resource == next.resource) {
        let own_kind = layout.cdi_kind(&offers[0].resource, None);
        for (offer, edits) in offers.iter().filter_map(|offer| Some((offer, offer.edits.as_ref()?)))
        {
            let (id, needs_spec) = (&offer.device.id, offer.cdi.is_on());
            if edits.cdi_entries.is_empty() {
                let kind = edits.cdi_kind.as_ref().map_or(own_kind.as_str(), |kind| kind.as_str());
                let (builder, dependents) = builders.entry(kind.to_owned()).or_default();
                builder.add_device(id, edits);
                dependents.extend(needs_spec.then_some((id, Some(id))));
            }
            for entry in &edits.cdi_entries {
                let (builder, dependents) = builders.entry(entry.kind.to_string()).or_default();
                builder.add_entry(entry, &offer.cdi_hooks);
                dependents.extend(needs_spec.then_some((id, entry.name.as_ref())));
            }
        }
    }
    // These come last, so that a claim's options change no entry that other containers get.
    for offer in offers {
        for variant in offer.variants.values().flatten() {
            for entry in &variant.edits.cdi_entries {
                let (builder, dependents) = builders.entry(entry.kind.to_string()).or_default();
                builder.add_entry(entry, &variant.cdi_hooks);
                dependents.push((&offer.device.id, entry.name.as_ref()));
            }
        }
    }
    builders
}

/// Salvages a spec that cannot be replaced by `wanted`, and returns the names whose entries are
/// correct. An entry with other device files is removed, since those could be another device's.
fn salvage(path: &Path, wanted: &[u8], offers: &[Arc<Offer>]) -> Option<BTreeSet<String>> {
    let wanted: Value = serde_json::from_slice(wanted).ok()?;
    let mut spec: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let name = |entry: &Value| entry["name"].as_str().unwrap_or_default().to_owned();
    let entries =
        BTreeMap::from_iter(wanted["devices"].as_array()?.iter().map(|one| (name(one), one)));
    let has_right_device_files = |entry: &Value| {
        entries.get(&name(entry)).is_some_and(|right| host_paths(entry).eq(host_paths(right)))
    };
    let devices = spec.get_mut("devices")?.as_array_mut()?;
    let (kept, outdated): (Vec<Value>, Vec<Value>) =
        devices.drain(..).partition(has_right_device_files);
    devices.clone_from(&kept);
    let is_repaired = outdated.is_empty()
        || (!kept.is_empty() && atomic_write::overwrite(path, spec.to_string().as_bytes()).is_ok());
    if !is_repaired {
        let mut at_risk = BTreeSet::from_iter(outdated.iter().flat_map(host_paths));
        kept.iter().flat_map(host_paths).for_each(|shared| _ = at_risk.remove(shared));
        let mut offered = offers.iter().flat_map(|offer| offer.device_files());
        let is_unsafe = offered.any(|device_file| at_risk.contains(device_file.host_path.as_str()));
        if (kept.is_empty() || is_unsafe) && fs::remove_file(path).is_ok() {
            return None;
        }
    }
    let is_right = |entry: &&Value| entries.get(&name(entry)) == Some(entry);
    let is_shared_right = ["kind", "containerEdits"].iter().all(|key| spec[key] == wanted[key]);
    is_shared_right.then(|| kept.iter().filter(is_right).map(name).collect())
}
