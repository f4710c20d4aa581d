//! Keeps the host's files true to the resources: CDI specs, links to nodes, and backends' files.
//!
//! Each pass compares what should be with what is, so a file that was deleted comes back.

mod cdi;
mod claim;
mod leftovers;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use devplug_inventory::{Offer, Resource};
use devplug_sdk::{CdiKind, DeviceId};
use tracing::{info, warn};

use crate::Layout;
use cdi::Draft;
pub use claim::ClaimSpec;
pub use write::write_atomically;

#[derive(Debug, Clone)]
pub(crate) struct HostFiles {
    layout: Arc<Layout>,
    backend: Arc<str>,
    /// What the last pass wanted.
    paths: BTreeSet<PathBuf>,
    /// The last pass could not write one of the backend's files.
    is_behind: bool,
}

impl HostFiles {
    pub(crate) fn new(layout: Arc<Layout>, backend: Arc<str>) -> Self {
        Self { layout, backend, paths: BTreeSet::new(), is_behind: false }
    }

    /// Blocks. Returns the resources, in which devices whose spec or link failed are unhealthy.
    pub(crate) fn sync(&mut self, mut resources: Vec<Resource>) -> Vec<Resource> {
        let mut stale = std::mem::take(&mut self.paths);
        // A link or spec from before our start may name another device's node by now, and a device
        // that is in two specs of one kind is in neither.
        let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
        let prefix = self.layout.cdi_prefix(&self.backend);
        let (specs, others): (Vec<DirEntry>, Vec<DirEntry>) = list(&self.layout.cdi_dir)
            .partition(|file| file.file_name().to_string_lossy().starts_with(&prefix));
        stale.extend(list(&self.layout.alias_dir(&self.backend)).chain(specs).map(|f| f.path()));

        let others = Vec::from_iter(others.iter().map(DirEntry::path));
        let mut failed = self.sync_specs(&resources, &others);
        for offer in resources.iter().flat_map(Resource::offers) {
            failed.extend(self.sync_links(offer).err().map(|why| (offer.device.id.clone(), why)));
        }
        self.sync_files(&resources);
        for resource in &mut resources {
            resource.disable(|offer| failed.get(&offer.device.id).cloned());
        }
        for path in stale.difference(&self.paths) {
            let _ = fs::remove_file(path);
        }
        resources
    }

    /// Writes one spec for each kind, so a device that moves between resources of one kind is never
    /// in two. A device that is gone is left out. `others` are the files beside ours. Returns the
    /// devices whose spec failed.
    fn sync_specs(
        &mut self,
        resources: &[Resource],
        others: &[PathBuf],
    ) -> BTreeMap<DeviceId, String> {
        // With the devices that depend on each.
        let mut drafts: BTreeMap<String, (Draft, Vec<&DeviceId>)> = BTreeMap::new();
        for resource in resources {
            let own_kind = self.layout.cdi_kind(&resource.name, None);
            for (offer, edits) in resource.offers().filter_map(|o| Some((o, o.edits.as_ref()?))) {
                let user = offer.cdi.is_on().then_some(&offer.device.id);
                if edits.cdi_entries.is_empty() {
                    let kind = edits.cdi_kind.as_ref().map_or(own_kind.as_str(), CdiKind::as_str);
                    let (draft, users) = drafts.entry(kind.to_owned()).or_default();
                    draft.add_device(&offer.device.id, edits);
                    users.extend(user);
                }
                for entry in &edits.cdi_entries {
                    let (draft, users) = drafts.entry(entry.kind.to_string()).or_default();
                    draft.add_entry(entry);
                    users.extend(user);
                }
            }
        }
        let mut failed = BTreeMap::new();
        for (kind, (draft, users)) in &drafts {
            let path = self.layout.cdi_spec(&self.backend, kind);
            // Pods admitted before the config turned CDI off still name the spec's devices.
            if users.is_empty() && !path.exists() {
                continue;
            }
            let Some(spec) = draft.render(kind) else { continue };
            // A runtime resolves no name that is in two specs. Renaming leaves no moment with both,
            // or with neither.
            let rival = self.layout.rival_cdi_spec(kind);
            if !users.is_empty() && fs::rename(&rival, &path).is_ok() {
                info!(path = rival.to_str(), "replaced another program's CDI spec");
            }
            let mut outcome = self.keep(path, |path| write::publish(path, &spec?));
            if outcome.is_ok() && !users.is_empty() {
                let mut kin = others.iter().filter(|other| self.layout.is_spec_of(other, kind));
                outcome = kin.try_for_each(|other| {
                    leftovers::take_over(other, kind, &draft.names())
                        .map_err(|error| format!("cannot change {}: {error}", other.display()))
                });
            }
            if let Err(reason) = outcome {
                failed.extend(users.iter().map(|id| ((*id).clone(), reason.clone())));
            }
        }
        failed
    }

    fn sync_links(&mut self, offer: &Offer) -> Result<(), String> {
        let Some(edits) = &offer.edits else { return Ok(()) };
        for node in &edits.nodes {
            let Some(alias) = &node.alias else { continue };
            let path = self.layout.alias(&self.backend, alias);
            if !offer.paths_go_through_cdi() || path.is_symlink() {
                self.keep(path, |path| write::link_atomically(path, node.host_path.as_ref()))?;
            }
        }
        Ok(())
    }

    /// A container works without these, and the program that reads them may not be on the node.
    fn sync_files(&mut self, resources: &[Resource]) {
        let edits = resources.iter().flat_map(Resource::offers).flat_map(|offer| &offer.edits);
        let mut failure = None;
        for file in edits.flat_map(|edits| &edits.files) {
            let path = self.layout.files_root.join(file.path.as_str().trim_start_matches('/'));
            failure =
                failure.or(self.keep(path, |path| write::publish(path, &file.contents)).err());
        }
        if let (Some(reason), false) = (&failure, self.is_behind) {
            warn!(
                backend = &*self.backend,
                reason, "other programs will lack their files about our devices"
            );
        }
        self.is_behind = failure.is_some();
    }

    /// A file that cannot be updated is not kept: an outdated one could name another's device.
    fn keep(
        &mut self,
        path: PathBuf,
        write: impl FnOnce(&PathBuf) -> io::Result<()>,
    ) -> Result<(), String> {
        write(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        self.paths.insert(path);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use devplug_inventory::{Entry, Holds, Ledger, Plan};
    use devplug_sdk::{Device, Edits, Health, HostFile, ResourceEdits};

    use super::*;

    #[test]
    fn a_backends_files_follow_its_devices_and_a_failed_one_costs_nothing_else() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_owned();
        let layout = Layout::within(&dir, "a");
        let mut files = HostFiles::new(Arc::new(layout), "b".into());
        let entries: Arc<[Entry]> = [Entry::new("a.com/b".parse().unwrap())].into();
        let mut sync = |ids: &[&str]| {
            let edits = ids.iter().map(|id| {
                let path = format!("/{id}/info").parse().unwrap();
                let files = vec![HostFile { path, contents: id.as_bytes().into() }];
                (DeviceId::fit(id), Ok(Edits { files, ..Default::default() }))
            });
            let answer = ResourceEdits { devices: edits.collect(), ..Default::default() };
            let (devices, holds) =
                (answer.devices.keys().cloned().map(Device::new), Holds::default());
            let offers = Plan::new(&entries, devices.collect(), &holds, &[].into())
                .complete(vec![Ok(answer)]);
            let listing = Ledger::new(entries.clone(), Default::default()).resolve(
                &offers,
                &holds,
                std::time::Instant::now(),
            );
            let slots = files.sync(listing.resources).remove(0).slots;
            slots.into_values().map(|slot| slot.health == Health::Healthy).collect::<Vec<_>>()
        };
        fs::write(dir.join("blocked"), "a file where a directory should be").unwrap();
        assert_eq!(sync(&["blocked", "good"]), [true, true]);
        assert_eq!(fs::read_to_string(dir.join("good/info")).unwrap(), "good");
        assert_eq!(sync(&["other"]), [true]);
        assert!(!dir.join("good/info").exists());
    }
}
