//! Keeps the host's files true to the resources: CDI specs, links to nodes, and backends' files.
//!
//! Each pass compares what should be with what is, so a file that was deleted comes back.

mod cdi;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use devplug_inventory::{Offer, Resource};
use devplug_sdk::DeviceId;

use crate::Layout;
pub use write::write_atomically;

#[derive(Debug, Clone)]
pub(crate) struct HostFiles {
    layout: Arc<Layout>,
    backend: Arc<str>,
    /// What the last pass wanted.
    paths: BTreeSet<PathBuf>,
}

impl HostFiles {
    pub(crate) fn new(layout: Arc<Layout>, backend: Arc<str>) -> Self {
        Self { layout, backend, paths: BTreeSet::new() }
    }

    /// Blocks. Returns the resources, in which devices whose files failed are unhealthy.
    pub(crate) fn sync(&mut self, mut resources: Vec<Resource>) -> Vec<Resource> {
        let mut stale = std::mem::take(&mut self.paths);
        // A link from before our start may point at another device's node by now.
        let links =
            fs::read_dir(self.layout.alias_dir(&self.backend)).into_iter().flatten().flatten();
        stale.extend(links.map(|link| link.path()));

        for resource in &mut resources {
            let spec = self.sync_spec(resource, &mut stale).err();
            let failed: BTreeMap<DeviceId, String> = resource
                .offers()
                .filter_map(|offer| Some((offer.device.id.clone(), self.sync_device(offer).err()?)))
                .collect();
            resource.disable(|offer| {
                spec.clone().filter(|_| offer.cdi).or(failed.get(&offer.device.id).cloned())
            });
        }
        for path in stale.difference(&self.paths) {
            let _ = fs::remove_file(path);
        }
        resources
    }

    fn sync_spec(
        &mut self,
        resource: &Resource,
        stale: &mut BTreeSet<PathBuf>,
    ) -> Result<(), String> {
        let path = self.layout.cdi_spec(&resource.name);
        // Pods admitted before the config turned CDI off still name the spec's devices.
        if !resource.offers().any(|offer| offer.cdi) && !path.exists() {
            return Ok(());
        }
        match cdi::spec(&self.layout, resource) {
            Some(spec) => {
                self.keep(path, |path| write_atomically(path, &serde_json::to_vec_pretty(&spec)?))
            }
            None => {
                stale.insert(path);
                Ok(())
            }
        }
    }

    fn sync_device(&mut self, offer: &Offer) -> Result<(), String> {
        let Some(edits) = &offer.edits else { return Ok(()) };
        for node in &edits.nodes {
            let Some(alias) = &node.alias else { continue };
            let path = self.layout.alias(&self.backend, alias);
            if !offer.cdi || path.is_symlink() {
                self.keep(path, |path| write::link_atomically(path, node.host_path.as_ref()))?;
            }
        }
        edits.files.iter().try_for_each(|file| {
            self.keep(file.path.as_str().into(), |path| write_atomically(path, &file.contents))
        })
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
    fn a_backends_files_follow_its_devices_and_a_failed_one_costs_only_its_device() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_owned();
        let layout = Layout::within(&dir, "a");
        let mut files = HostFiles::new(Arc::new(layout), "b".into());
        let entries: Arc<[Entry]> = [Entry::new("a.com/b".parse().unwrap())].into();
        let mut sync = |ids: &[&str]| {
            let edits = ids.iter().map(|id| {
                let path = format!("{}/{id}/info", dir.display()).parse().unwrap();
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
        assert_eq!(sync(&["blocked", "good"]), [false, true]);
        assert_eq!(fs::read_to_string(dir.join("good/info")).unwrap(), "good");
        assert_eq!(sync(&["other"]), [true]);
        assert!(!dir.join("good/info").exists());
    }
}
