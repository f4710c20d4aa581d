//! This module brings one backend's files up to date. Each update is called a pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use devplug_inventory::{HeldSlot, Holds, ObservedGrant, Offer, Resource, Via};
use tracing::warn;

use crate::directory::{Directory, Failures, Offers, cannot_write, time_limit};
use crate::published::{Published, Recorder, modified};
use crate::{links, observed_grants, specs};
use devplug_node::AllocationTracker;
use devplug_node::BlockingQueue;
use devplug_node::Layout;
use devplug_node::atomic_write;
use devplug_node::checkpoint::{Recorded, Reply};

/// A function that brings one kind of a backend's files up to date.
type SyncFn = fn(&Layout, &str, &[Arc<Offer>], &[Reply]) -> Failures;

/// The CDI specs, links and other files of one backend. The three kinds may be on different disks,
/// any of which may hang.
///
/// Dropping this value leaves the files in place, for containers that restart while no daemon runs.
#[derive(Debug)]
pub struct HostFiles {
    layout: Arc<Layout>,
    backend: Arc<str>,
    specs: Directory,
    links: Directory,
    files: BlockingQueue,
    /// The backend's own files that the last pass wrote, by their host paths.
    paths: Arc<Mutex<BTreeMap<String, SystemTime>>>,
    recorder: Arc<Mutex<Recorder>>,
    /// Whether the last pass failed to write one of those files.
    has_unwritten_files: bool,
    /// The holds whose observed grants were reported, each with the reply that it had at the time.
    observed: Recorded,
    /// Whether a hung disk left some of those grants incomplete.
    has_incomplete_grants: bool,
}

/// A hold whose grant is to be read from the host's files.
struct HoldToObserve {
    held: HeldSlot,
    reply: Option<Reply>,
    /// Whether to read the CDI spec, which may be long. The device of a slot that is being served
    /// is known without it.
    needs_spec: bool,
}

impl HostFiles {
    /// Creates the state for `backend`. No file is touched until the first pass.
    pub fn new(layout: Arc<Layout>, backend: &str) -> Self {
        let (specs, links, files, paths, recorder, observed) = Default::default();
        let (backend, has_unwritten_files, has_incomplete_grants) = (backend.into(), false, false);
        Self {
            layout,
            backend,
            specs,
            links,
            files,
            paths,
            recorder,
            has_unwritten_files,
            observed,
            has_incomplete_grants,
        }
    }

    /// Returns what the containers were granted, for those `holds` that are new or have a new reply
    /// in the checkpoint. `served` are the lists that the front ends have.
    ///
    /// Call this before [`write`](Self::write), which may change the links and specs that replies
    /// name.
    pub async fn new_observed_grants(
        &mut self,
        holds: &Holds,
        allocations: &AllocationTracker,
        served: &[Arc<Resource>],
    ) -> Vec<(HeldSlot, ObservedGrant)> {
        self.observed.retain(|(resource, slot), _| holds.contains(resource, slot));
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
                .observed
                .get(held)
                .is_none_or(|known| reply.is_some() && known.as_ref() != reply);
            (is_new || self.has_incomplete_grants).then(|| HoldToObserve {
                held: held.clone(),
                reply: reply.cloned(),
                needs_spec: !is_served(held),
            })
        });
        let due: Arc<[HoldToObserve]> = due.collect();
        if due.is_empty() {
            return Vec::new();
        }
        let (grants, is_complete) = self.observe_grants(Arc::clone(&due)).await;
        self.has_incomplete_grants = !is_complete;
        let record =
            |(HoldToObserve { held, reply, .. }, grant): (&HoldToObserve, ObservedGrant)| {
                self.observed.insert(held.clone(), reply.clone());
                (held.clone(), grant)
            };
        due.iter().zip(grants).map(record).collect()
    }

    /// Forgets which observed grants were reported, because another daemon may change the files
    /// after this call.
    pub fn forget_observed_grants(&mut self) {
        self.observed.clear();
    }

    /// Writes the CDI specs, links and files that the resources and the `unlisted` devices need. A
    /// device turns unhealthy if its spec or link cannot be written.
    pub async fn write(&mut self, resources: &mut [Resource], unlisted: &[Arc<Offer>]) {
        let offers = resources.iter().flat_map(Resource::offers).chain(unlisted).cloned().collect();
        let failed = self.sync(offers, self.observed.values().flatten().cloned().collect()).await;
        let plugins = resources.iter().filter(|resource| resource.via == Via::Plugin);
        self.record(plugins.map(|resource| resource.name.to_string()).collect()).await;
        for resource in resources {
            resource.mark_unhealthy(|offer| failed.get(&offer.device.id).cloned());
        }
    }

    /// Runs one pass, and returns the devices whose spec or link is missing. `replies` are those of
    /// the held slots.
    async fn sync(&mut self, offers: Offers, replies: Arc<[Reply]>) -> Failures {
        let Self { layout, backend, specs, links, .. } = self;
        let job = |sync: SyncFn| {
            let replies = Arc::clone(&replies);
            let (layout, backend) = (Arc::clone(layout), Arc::clone(backend));
            move |offers: &[Arc<Offer>]| sync(&layout, &backend, offers, &replies)
        };
        let needs_spec = |offer: &Offer| offer.cdi.is_on();
        let needs_links = |offer: &Offer| {
            !offer.paths_go_through_cdi() && offer.device_files().any(|file| file.alias.is_some())
        };
        let link_dir = layout.instance_path(backend);
        let mut failed = specs.sync((&layout.cdi_dir, &offers), needs_spec, job(specs::sync)).await;
        failed.extend(links.sync((&link_dir, &offers), needs_links, job(links::sync)).await);
        self.sync_files(offers).await;
        failed
    }

    /// Records these resources, and the files of the last pass. The record is on the links' disk.
    async fn record(&mut self, resources: BTreeSet<String>) {
        // The lock is taken only while a pass hangs on the files' disk.
        let Ok(files) = self.paths.try_lock().map(|files| files.clone()) else { return };
        let (layout, backend, recorder) =
            (Arc::clone(&self.layout), Arc::clone(&self.backend), Arc::clone(&self.recorder));
        let write = move || {
            let mut recorder = recorder.lock().unwrap_or_else(PoisonError::into_inner);
            recorder.write(&layout, &backend, Published { resources, files });
        };
        let _ = self.links.queue.run(BlockingQueue::TIMEOUT, write).await;
    }

    /// Returns whether the last pass gave up on a directory. Its disk may answer again at any time.
    pub fn is_hung(&self) -> bool {
        self.specs.is_hung || self.links.is_hung
    }

    /// Writes the backend's files for other programs. A failure is only logged, because a container
    /// works without those files, and the program that reads them may not be on the node.
    async fn sync_files(&mut self, offers: Offers) {
        let (layout, paths, limit) =
            (Arc::clone(&self.layout), Arc::clone(&self.paths), time_limit(&offers));
        let sync = move || {
            let mut paths = paths.lock().unwrap_or_else(PoisonError::into_inner);
            let (stale, mut failure) = (std::mem::take(&mut *paths), None);
            for file in offers.iter().flat_map(|offer| &offer.edits).flat_map(|edits| &edits.files)
            {
                let path = layout.host_file(file.path.as_str());
                // A file that cannot be updated is not kept: it could describe another device.
                match atomic_write::publish(&path, &file.contents) {
                    Ok(()) => {
                        paths.insert(file.path.to_string(), modified(&path).unwrap_or(UNIX_EPOCH));
                    }
                    Err(error) => failure = failure.or(Some(cannot_write(&path, &error))),
                }
            }
            let stale = stale.keys().filter(|path| !paths.contains_key(*path));
            stale.for_each(|path| _ = fs::remove_file(layout.host_file(path)));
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

    /// Follows each hold's reply through the links and the specs to the device files. Also returns
    /// whether all of the links and specs could be read.
    async fn observe_grants(&mut self, holds: Arc<[HoldToObserve]>) -> (Vec<ObservedGrant>, bool) {
        let context = || (Arc::clone(&self.layout), Arc::clone(&self.backend), Arc::clone(&holds));
        let (layout, backend, all) = context();
        let of_device_files = move || {
            let each = all.iter().map(|HoldToObserve { held, reply, .. }| {
                observed_grants::of_device_files(&layout, &backend, held, reply.as_ref())
            });
            Vec::from_iter(each)
        };
        let (layout, backend, all) = context();
        let of_specs = move || {
            let mut specs = observed_grants::SpecReader::new(&layout, &backend);
            let each = all.iter().map(|HoldToObserve { held, reply, needs_spec }| {
                needs_spec.then(|| specs.follow(held, reply.as_ref()))?
            });
            Vec::from_iter(each)
        };
        let limit = time_limit(&holds);
        let Ok(mut grants) = self.links.queue.run(limit, of_device_files).await else {
            (self.links.is_unread, self.specs.is_unread) = (true, true);
            return (Vec::new(), false);
        };
        // While the specs cannot be read, none is written, so no new device is granted through CDI.
        let entries = self.specs.queue.run(limit, of_specs).await;
        self.specs.is_unread = entries.is_err();
        for (grant, device_files) in grants.iter_mut().zip(entries.unwrap_or_default()) {
            grant.is_ours |= device_files.is_some();
            grant.tracked_files.extend(device_files.into_iter().flatten());
        }
        (grants, !self.specs.is_unread)
    }
}

#[cfg(test)]
mod tests {
    use devplug_inventory::{DeviceAssignment, Entry};
    use devplug_sdk::{Device, DeviceId, Edits, ExtendedEdits, HostFile, ResourceEdits};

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
                .complete(vec![Ok(ExtendedEdits::new(answer))]);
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
