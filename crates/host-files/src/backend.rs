//! This module brings one backend's files up to date. Each update is called a pass.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use devplug_inventory::{HeldSlot, Holds, ObservedGrant, Offer, Resource, Via};
use devplug_sdk::ResourceName;
use tracing::warn;

use crate::changes::OfferChanges;
use crate::directory::{Directory, Failures, Offers, Synced, time_limit};
use crate::files::WrittenFiles;
use crate::published::{Published, Recorder};
use crate::{links, observed_grants, specs};
use devplug_node::AllocationTracker;
use devplug_node::BlockingQueue;
use devplug_node::Layout;
use devplug_node::checkpoint::{Recorded, Reply};

/// A function that brings one kind of a backend's files up to date.
type SyncFn = fn(&Layout, &str, &[Arc<Offer>], &[Reply]) -> Synced;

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
    written: Arc<Mutex<WrittenFiles>>,
    recorder: Arc<Mutex<Recorder>>,
    /// Whether the last pass failed to write one of the files for other programs.
    has_unwritten_files: bool,
    /// The holds whose observed grants were reported, each with the reply that it had at the time.
    observed: Recorded,
    /// Whether a hung disk left some of those grants incomplete.
    has_incomplete_grants: bool,
    /// What the files were written for, if all of them are known to be right.
    last: Option<Pass>,
    is_check_due: bool,
}

#[derive(Debug)]
struct Pass {
    resources: Vec<Resource>,
    unlisted: Vec<Arc<Offer>>,
    replies: Arc<[Reply]>,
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
        let (specs, links, files, written, recorder, observed) = Default::default();
        let (backend, has_unwritten_files, has_incomplete_grants) = (backend.into(), false, false);
        Self {
            layout,
            backend,
            specs,
            links,
            files,
            written,
            recorder,
            has_unwritten_files,
            observed,
            has_incomplete_grants,
            last: None,
            is_check_due: false,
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

    /// Forgets which grants were reported and which files were written, because another daemon may
    /// change the files after this call.
    pub fn forget(&mut self) {
        self.observed.clear();
        self.last = None;
    }

    /// Makes the next pass compare each of the backend's files with what it should be.
    pub fn check_written_files(&mut self) {
        self.is_check_due = true;
    }

    /// Writes the CDI specs, links and files that the resources and the `unlisted` devices need. A
    /// device turns unhealthy if its spec or link cannot be written.
    pub async fn write(&mut self, resources: &mut [Resource], unlisted: &[Arc<Offer>]) {
        let replies: Arc<[Reply]> = self.observed.values().flatten().cloned().collect();
        let all = LazyCell::new(|| -> Offers {
            resources.iter().flat_map(Resource::offers).chain(unlisted).cloned().collect()
        });
        let names = plugin_names(resources);
        let is_readable = !(self.specs.is_unread || self.links.is_unread);
        let last = self.last.take().filter(|last| {
            is_readable && last.unlisted == unlisted && plugin_names(&last.resources) == names
        });
        let is_check_due = std::mem::take(&mut self.is_check_due) || last.is_none();
        let changes = last.as_ref().map(|last| OfferChanges::between(&last.resources, resources));
        // A spec has all devices of a kind, and several devices can share a link, so all are looked at.
        let are_in_use = self.specs.is_in_use || self.links.is_in_use;
        let matters =
            |offer: &Offer| are_in_use || specs::may_need_spec(offer) || needs_links(offer);
        let mut failed = Failures::new();
        if (is_check_due && are_in_use)
            || last.is_none_or(|last| last.replies != replies)
            || changes.as_ref().is_none_or(|all| all.any(matters))
        {
            failed = self.sync_specs_and_links(Arc::clone(&all), Arc::clone(&replies)).await;
        }
        let have_files_changed = changes.as_ref().is_none_or(|all| all.any(has_files));
        if is_check_due && (have_files_changed || all.iter().any(|offer| has_files(offer))) {
            self.sync_files(Arc::clone(&all), None).await;
        } else if let Some(changes) = changes.filter(|_| have_files_changed) {
            self.sync_files(changes.new.into(), Some(changes.replaced)).await;
        }
        // The record names every file, so writing it at each change would cost more than the change.
        if is_check_due {
            self.record(names.into_iter().map(ToString::to_string).collect()).await;
        }
        if !failed.is_empty() {
            for resource in resources {
                resource.mark_unhealthy(|offer| failed.get(&offer.device.id).cloned());
            }
        } else if !self.is_hung() && !self.has_unwritten_files {
            let (resources, unlisted) = (resources.to_vec(), unlisted.to_vec());
            self.last = Some(Pass { resources, unlisted, replies });
        }
    }

    /// Returns the devices whose spec or link is missing. `replies` are those of the held slots.
    async fn sync_specs_and_links(&mut self, offers: Offers, replies: Arc<[Reply]>) -> Failures {
        let Self { layout, backend, specs, links, .. } = self;
        let job = |sync: SyncFn| {
            let replies = Arc::clone(&replies);
            let (layout, backend) = (Arc::clone(layout), Arc::clone(backend));
            move |offers: &[Arc<Offer>]| sync(&layout, &backend, offers, &replies)
        };
        let link_dir = layout.instance_path(backend);
        let mut failed = specs.sync((&layout.cdi_dir, &offers), needs_spec, job(specs::sync)).await;
        failed.extend(links.sync((&link_dir, &offers), needs_links, job(links::sync)).await);
        failed
    }

    /// Records these resources, and the files of the last pass. The record is on the links' disk.
    async fn record(&mut self, resources: BTreeSet<String>) {
        // The lock is taken only while a pass hangs on the files' disk.
        let Ok(files) = self.written.try_lock().map(|files| files.times()) else { return };
        let published = Published { resources, files };
        let is_current = |recorder: MutexGuard<Recorder>| {
            recorder.is_current(&self.layout, &self.backend, &published)
        };
        if self.recorder.try_lock().is_ok_and(is_current) {
            return;
        }
        let (layout, backend, recorder) =
            (Arc::clone(&self.layout), Arc::clone(&self.backend), Arc::clone(&self.recorder));
        let write = move || {
            let mut recorder = recorder.lock().unwrap_or_else(PoisonError::into_inner);
            recorder.write(&layout, &backend, published);
        };
        let _ = self.links.queue.run(BlockingQueue::TIMEOUT, write).await;
    }

    /// Returns whether the last pass gave up on a directory. Its disk may answer again at any time.
    pub fn is_hung(&self) -> bool {
        self.specs.is_hung || self.links.is_hung
    }

    /// Writes the backend's files for other programs. A failure is only logged, because a container
    /// works without those files, and the program that reads them may not be on the node.
    async fn sync_files(&mut self, offers: Offers, replaced: Option<Vec<Arc<Offer>>>) {
        let (layout, written, limit) =
            (Arc::clone(&self.layout), Arc::clone(&self.written), time_limit(&offers));
        let sync = move || {
            let mut written = written.lock().unwrap_or_else(PoisonError::into_inner);
            written.sync(&layout, &offers, replaced.as_deref())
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

fn plugin_names(resources: &[Resource]) -> Vec<&ResourceName> {
    resources.iter().filter(|one| one.via == Via::Plugin).map(|one| &one.name).collect()
}

fn has_files(offer: &Offer) -> bool {
    offer.edits.iter().any(|edits| !edits.files.is_empty())
}

fn needs_spec(offer: &Offer) -> bool {
    offer.cdi.is_on()
}

fn needs_links(offer: &Offer) -> bool {
    !offer.paths_go_through_cdi() && offer.device_files().any(|file| file.alias.is_some())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Instant;

    use devplug_inventory::{DeviceAssignment, DeviceListTracker, Entry};
    use devplug_sdk::{Device, DeviceId, Edits, ExtendedEdits, HostFile, ResourceEdits};

    use super::*;

    #[tokio::test]
    async fn a_backends_files_follow_its_devices_and_a_failed_one_costs_nothing_else() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().to_owned();
        let layout = Layout::within(&dir, "a");
        let mut files = HostFiles::new(Arc::new(layout), "b");
        let entries: Arc<[Entry]> = [Entry::new("a.com/b".parse().unwrap())].into();
        let mut sync = async |ids: &[&str], is_checked: bool| {
            let edits = ids.iter().map(|id| {
                let name = id.trim_end_matches(char::is_numeric);
                let path = format!("/{name}/info").parse().unwrap();
                let files = vec![HostFile { path, contents: name.as_bytes().into() }];
                (DeviceId::fit(id), Ok(Edits { files, ..Default::default() }))
            });
            let answer = ResourceEdits { devices: edits.collect(), ..Default::default() };
            let (devices, holds) =
                (answer.devices.keys().cloned().map(Device::new), Holds::default());
            let offers = DeviceAssignment::new(&entries, devices.collect(), &holds, &[].into())
                .complete(vec![Ok(ExtendedEdits::new(answer))]);
            let mut tracker = DeviceListTracker::new(Arc::clone(&entries), Default::default());
            let mut resources = tracker.resolve(&offers, &holds, Instant::now()).resources;
            if is_checked {
                files.check_written_files();
            }
            files.write(&mut resources, &[]).await;
            Vec::from_iter(ids.iter().map(|id| resources[0].healthy().contains(&(*id).into())))
        };
        fs::write(dir.join("blocked"), "a file where a directory should be").unwrap();
        assert_eq!(sync(&["blocked", "good"], false).await, [true, true]);
        assert_eq!(fs::read_to_string(dir.join("good/info")).unwrap(), "good");
        let exist = || ["good", "shared"].map(|name| dir.join(name).join("info").exists());
        for (ids, expected) in [
            (&["shared1", "shared2"][..], [false, true]),
            (&["good", "shared2"], [true, true]),
            (&["good"], [true, false]),
        ] {
            sync(ids, false).await;
            assert_eq!(exist(), expected, "{ids:?}");
        }
        fs::remove_file(dir.join("good/info")).unwrap();
        for is_checked in [false, true] {
            sync(&["good"], is_checked).await;
            assert_eq!(exist(), [is_checked, false]);
        }
    }
}
