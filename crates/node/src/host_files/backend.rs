//! This module runs the passes over one backend's files.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use devplug_inventory::{HeldSlot, Holds, ObservedGrant, Offer, Resource, Via};
use tracing::warn;

use super::directory::{Directory, Failures, Offers, cannot_write, deadline};
use super::{footprints, links, specs};
use crate::allocations::AllocationTracker;
use crate::atomic_write;
use crate::blocking::BlockingQueue;
use crate::checkpoint::{Recorded, Reply};
use crate::layout::Layout;

/// Such a function brings one kind of a backend's files up to date.
type SyncFn = fn(&Layout, &str, &[Arc<Offer>], &[Reply]) -> Failures;

/// The files of one backend. The three kinds lie on different disks, any of which may hang.
///
/// Dropping this leaves the files for the containers that restart meanwhile.
#[derive(Debug)]
pub struct HostFiles {
    layout: Arc<Layout>,
    backend: Arc<str>,
    specs: Directory,
    links: Directory,
    files: BlockingQueue,
    /// The backend's own files that the last pass wrote.
    paths: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// Whether the last pass failed to write one of those files.
    has_unwritten_files: bool,
    /// The holds whose footprints were reported, each with the reply that it had.
    followed: Recorded,
    /// Whether a hung disk left some of those footprints incomplete.
    has_incomplete_footprints: bool,
}

/// A hold whose footprint is to be read.
struct HoldToFollow {
    held: HeldSlot,
    reply: Option<Reply>,
    /// A slot that is being served is known without its CDI spec, which may be long.
    needs_spec: bool,
}

impl HostFiles {
    /// This touches no file until the first pass.
    pub fn new(layout: Arc<Layout>, backend: &str) -> Self {
        let (specs, links, files, paths, followed) = Default::default();
        let (backend, has_unwritten_files, has_incomplete_footprints) =
            (backend.into(), false, false);
        Self {
            layout,
            backend,
            specs,
            links,
            files,
            paths,
            has_unwritten_files,
            followed,
            has_incomplete_footprints,
        }
    }

    /// Returns what the containers were granted, for those `holds` that are new or have a new reply
    /// in the checkpoint. `served` are the lists that the front ends have.
    ///
    /// Call this before [`write`](Self::write), which may change the links and specs that replies name.
    pub async fn new_observed_grants(
        &mut self,
        holds: &Holds,
        allocations: &AllocationTracker,
        served: &[Arc<Resource>],
    ) -> Vec<(HeldSlot, ObservedGrant)> {
        self.followed.retain(|(resource, slot), _| holds.contains(resource, slot));
        let replies = allocations.recorded();
        let is_served = |(key, slot): &HeldSlot| {
            let list = served
                .iter()
                .find(|one| key.via == Via::Plugin && one.via == key.via && one.name == key.name);
            list.and_then(|list| list.slots.get(slot)).is_some_and(|slot| slot.offer.is_some())
        };
        let due = holds.iter().filter_map(|held| {
            let reply = replies.get(held).and_then(Option::as_ref);
            let is_new = self
                .followed
                .get(held)
                .is_none_or(|known| reply.is_some() && known.as_ref() != reply);
            (is_new || self.has_incomplete_footprints).then(|| HoldToFollow {
                held: held.clone(),
                reply: reply.cloned(),
                needs_spec: !is_served(held),
            })
        });
        let due: Arc<[HoldToFollow]> = due.collect();
        if due.is_empty() {
            return Vec::new();
        }
        let (footprints, is_complete) = self.footprints(Arc::clone(&due)).await;
        self.has_incomplete_footprints = !is_complete;
        let note =
            |(HoldToFollow { held, reply, .. }, footprint): (&HoldToFollow, ObservedGrant)| {
                self.followed.insert(held.clone(), reply.clone());
                (held.clone(), footprint)
            };
        due.iter().zip(footprints).map(note).collect()
    }

    /// Forgets which footprints were reported, because another daemon may change the files from now on.
    pub fn forget_observed_grants(&mut self) {
        self.followed.clear();
    }

    /// Writes the CDI specs, links and files that the resources and the `unlisted` devices need. A
    /// device turns unhealthy if its spec or link is not there.
    pub async fn write(&mut self, resources: &mut [Resource], unlisted: &[Arc<Offer>]) {
        let offers = resources.iter().flat_map(Resource::offers).chain(unlisted).cloned().collect();
        let failed = self.sync(offers, self.followed.values().flatten().cloned().collect()).await;
        for resource in resources {
            resource.mark_unhealthy(|offer| failed.get(&offer.device.id).cloned());
        }
    }

    /// Returns the devices whose spec or link is not there. `replies` are those of the held slots.
    async fn sync(&mut self, offers: Offers, replies: Arc<[Reply]>) -> Failures {
        let Self { layout, backend, specs, links, .. } = self;
        let job = |sync: SyncFn| {
            let replies = Arc::clone(&replies);
            let (layout, backend) = (Arc::clone(layout), Arc::clone(backend));
            move |offers: &[Arc<Offer>]| sync(&layout, &backend, offers, &replies)
        };
        let needs_spec = |offer: &Offer| offer.cdi.is_on();
        let needs_links = |offer: &Offer| {
            !offer.paths_go_through_cdi() && offer.device_files().any(|node| node.alias.is_some())
        };
        let link_dir = layout.alias_dir(backend);
        let mut failed = specs.sync((&layout.cdi_dir, &offers), needs_spec, job(specs::sync)).await;
        failed.extend(links.sync((&link_dir, &offers), needs_links, job(links::sync)).await);
        self.sync_files(offers).await;
        failed
    }

    /// Whether the last pass gave up on a directory, which may answer at any time.
    pub fn is_hung(&self) -> bool {
        self.specs.is_hung || self.links.is_hung
    }

    /// A container works without these, and the program that reads them may not be on the node.
    async fn sync_files(&mut self, offers: Offers) {
        let (layout, paths, limit) =
            (Arc::clone(&self.layout), Arc::clone(&self.paths), deadline(&offers));
        let sync = move || {
            let mut paths = paths.lock().unwrap_or_else(PoisonError::into_inner);
            let (stale, mut failure) = (std::mem::take(&mut *paths), None);
            for file in offers.iter().flat_map(|offer| &offer.edits).flat_map(|edits| &edits.files)
            {
                let path = layout.files_root.join(file.path.as_str().trim_start_matches('/'));
                // A file that cannot be updated is not kept: it could describe another device.
                match atomic_write::publish(&path, &file.contents) {
                    Ok(()) => drop(paths.insert(path)),
                    Err(error) => failure = failure.or(Some(cannot_write(&path, &error))),
                }
            }
            stale.difference(&paths).for_each(|path| _ = fs::remove_file(path));
            failure
        };
        let failure =
            self.files.run(limit, sync).await.unwrap_or_else(|hung| Some(hung.to_string()));
        if let (Some(reason), false) = (&failure, self.has_unwritten_files) {
            warn!(
                backend = &*self.backend,
                reason, "other programs will lack their files about our devices"
            );
        }
        self.has_unwritten_files = failure.is_some();
    }

    /// Follows each hold's reply through the links and the specs. Also returns whether all of those
    /// could be read.
    async fn footprints(&mut self, holds: Arc<[HoldToFollow]>) -> (Vec<ObservedGrant>, bool) {
        let context = || (Arc::clone(&self.layout), Arc::clone(&self.backend), Arc::clone(&holds));
        let (layout, backend, all) = context();
        let of_nodes = move || {
            let each = all.iter().map(|HoldToFollow { held, reply, .. }| {
                footprints::of_nodes(&layout, &backend, held, reply.as_ref())
            });
            Vec::from_iter(each)
        };
        let (layout, backend, all) = context();
        let of_specs = move || {
            let mut specs = footprints::Specs::new(&layout, &backend);
            let each = all.iter().map(|HoldToFollow { held, reply, needs_spec }| {
                needs_spec.then(|| specs.follow(held, reply.as_ref()))?
            });
            Vec::from_iter(each)
        };
        let limit = deadline(&holds);
        let Ok(mut footprints) = self.links.queue.run(limit, of_nodes).await else {
            (self.links.is_unread, self.specs.is_unread) = (true, true);
            return (Vec::new(), false);
        };
        // While the specs cannot be read none is written, so no new device gets through CDI.
        let entries = self.specs.queue.run(limit, of_specs).await;
        self.specs.is_unread = entries.is_err();
        for (footprint, nodes) in footprints.iter_mut().zip(entries.unwrap_or_default()) {
            footprint.is_ours |= nodes.is_some();
            footprint.tracked_files.extend(nodes.into_iter().flatten());
        }
        (footprints, !self.specs.is_unread)
    }
}

#[cfg(test)]
mod tests {
    use devplug_inventory::{DeviceAssignment, Entry};
    use devplug_sdk::{Device, DeviceId, Edits, HostFile, ResourceEdits};

    use super::*;

    #[tokio::test]
    async fn a_backends_files_follow_its_devices_and_a_failed_one_costs_nothing_else() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_owned();
        let layout = Layout::within(&dir, "a");
        let mut files = HostFiles::new(Arc::new(layout), "b");
        let entries: Arc<[Entry]> = [Entry::new("a.com/b".parse().unwrap())].into();
        let mut sync = async |ids: &[&str]| {
            let edits = ids.iter().map(|id| {
                let path = format!("/{id}/info").parse().unwrap();
                let files = vec![HostFile { path, contents: id.as_bytes().into() }];
                (DeviceId::fit(id), Ok(Edits { files, ..Default::default() }))
            });
            let answer = ResourceEdits { devices: edits.collect(), ..Default::default() };
            let (devices, holds) =
                (answer.devices.keys().cloned().map(Device::new), Holds::default());
            let offers = DeviceAssignment::new(&entries, devices.collect(), &holds, &[].into())
                .complete(vec![Ok(answer)]);
            let failed = files.sync(offers.offered.into(), [].into()).await;
            Vec::from_iter(ids.iter().map(|id| !failed.contains_key(*id)))
        };
        fs::write(dir.join("blocked"), "a file where a directory should be").unwrap();
        assert_eq!(sync(&["blocked", "good"]).await, [true, true]);
        assert_eq!(fs::read_to_string(dir.join("good/info")).unwrap(), "good");
        assert_eq!(sync(&["other"]).await, [true]);
        assert!(!dir.join("good/info").exists());
    }
}
