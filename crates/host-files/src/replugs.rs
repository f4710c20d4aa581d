//! This module notices held devices whose device files the kernel has created anew.
//!
//! A container gets its device files when it starts. If the device is plugged in again later, the
//! container's open files are dead, and its device numbers may lead nowhere.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use devplug_inventory::{HeldSlot, Holds, Offer, Resource};
use walkdir::WalkDir;

use crate::observed_grants::leads_to;
use devplug_node::AllocationTracker;
use devplug_node::BlockingQueue;
use devplug_node::Layout;
use devplug_node::checkpoint::Reply;

/// The newest device file of a held slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewestFile {
    /// The file's path on the host.
    pub path: String,
    /// When the file was created.
    pub created: SystemTime,
    /// Whether the daemon saw the file appear while the slot was held.
    pub is_replugged: bool,
    /// Whether the file was replugged, and the reply that the kubelet replays does not lead to it.
    /// A restart of the container is then not enough.
    pub needs_new_pod: bool,
}

/// The tracker follows the device files of one backend's held slots.
#[derive(Debug)]
pub struct ReplugTracker {
    layout: Arc<Layout>,
    queue: BlockingQueue,
    slots: BTreeMap<HeldSlot, SlotFiles>,
}

/// The device files that a slot has had since it was granted.
#[derive(Debug)]
struct SlotFiles {
    since: Instant,
    files: Files,
}

/// Each file is known by its alias, or by its path if it is granted as part of a directory.
type Files = BTreeMap<String, DeviceFile>;

#[derive(Debug, Clone)]
struct DeviceFile {
    /// The inode number, and the birth time if the kernel records one.
    identity: (u64, Option<SystemTime>),
    is_in_directory: bool,
    /// Whether a container that restarts gets this file.
    is_in_reply: bool,
    state: NewestFile,
}

impl ReplugTracker {
    /// Returns a tracker that knows of no slot yet.
    pub fn new(layout: Arc<Layout>) -> Self {
        Self { layout, queue: BlockingQueue::default(), slots: BTreeMap::new() }
    }

    /// Looks at the device files of the held slots of `resources`. Returns each slot that has got a
    /// new file since the last call.
    pub async fn update(
        &mut self,
        resources: &[Arc<Resource>],
        holds: &Holds,
        allocations: &AllocationTracker,
    ) -> Vec<HeldSlot> {
        let mut offers = held_offers(resources, holds);
        // A device that appears after a boot has no container yet.
        for resource in resources {
            let key = resource.resource_key();
            resource.awaited.keys().for_each(|id| _ = offers.remove(&(key.clone(), id.clone())));
        }
        // A slot can pass from one pod to the next with no release in between.
        self.slots.retain(|held, known| {
            offers.contains_key(held) && !holds.is_granted_after(held, known.since)
        });
        let has_files =
            offers.values().flatten().any(|offer| offer.device_files().next().is_some());
        let (layout, since) = (Arc::clone(&self.layout), Instant::now());
        let replies = allocations.recorded();
        let read = move || {
            Vec::from_iter(offers.into_iter().map(|(held, offer)| {
                let reply = replies.get(&held).and_then(Option::as_ref);
                (held, offer.map(|offer| files_of(&layout, &offer, reply)))
            }))
        };
        let mut replugged = Vec::new();
        // Without device files there is nothing to read, which is not worth waking a thread for.
        let all = match has_files {
            true => self.queue.run(BlockingQueue::TIMEOUT, read).await.unwrap_or_default(),
            false => read(),
        };
        for (held, files) in all {
            let files = files.unwrap_or_default();
            match self.slots.get_mut(&held) {
                Some(known) => replugged.extend(known.update(files).then_some(held)),
                None => drop(self.slots.insert(held, SlotFiles { since, files })),
            }
        }
        replugged
    }

    /// Returns the newest device file of each held slot.
    pub fn newest_files(&self) -> BTreeMap<HeldSlot, NewestFile> {
        let newest = |known: &SlotFiles| {
            let files = known.files.values().map(|file| &file.state);
            files.max_by_key(|file| (file.needs_new_pod, file.is_replugged, file.created)).cloned()
        };
        self.slots.iter().filter_map(|(held, known)| Some((held.clone(), newest(known)?))).collect()
    }
}

impl SlotFiles {
    /// Returns whether one of the `current` files is new. A file that is unchanged keeps the time
    /// that was first seen, because udev touches it at each event.
    fn update(&mut self, current: Files) -> bool {
        let (was_absent, mut has_new_file) = (self.files.is_empty(), false);
        for (name, mut file) in current {
            // An optional file that appears later was never granted.
            let is_new = match self.files.get(&name) {
                Some(known) => known.identity != file.identity,
                None => was_absent || file.is_in_directory,
            };
            if is_new {
                (file.state.is_replugged, has_new_file) = (true, true);
                file.state.needs_new_pod = !file.is_in_reply;
                self.files.insert(name, file);
            }
        }
        has_new_file
    }
}

/// Returns the held slots of `resources`, each with its device unless that is gone.
fn held_offers(
    resources: &[Arc<Resource>],
    holds: &Holds,
) -> BTreeMap<HeldSlot, Option<Arc<Offer>>> {
    let by_key = BTreeMap::from_iter(resources.iter().map(|one| (one.resource_key(), one)));
    let offer = |held: &HeldSlot| Some(by_key.get(&held.0)?.slots.get(&held.1)?.offer.clone());
    holds.iter().filter_map(|held| Some((held.clone(), offer(held)?))).collect()
}

/// Returns the offer's device files that can be unplugged: those that have an alias, and those in a
/// directory. This blocks.
fn files_of(layout: &Layout, offer: &Offer, reply: Option<&Reply>) -> Files {
    let mut files = Files::new();
    for node in offer.device_files() {
        let host_path = node.host_path.as_str();
        let Some(local) = layout.local_device_file(Path::new(host_path)) else { continue };
        if let Some(alias) = &node.alias {
            let is_in_reply = reply.is_none_or(|reply| {
                leads_to(layout, reply, host_path.as_ref(), &alias.file_name())
            });
            let file = fs::metadata(local)
                .map(|file| DeviceFile { is_in_reply, ..DeviceFile::new(host_path, &file, false) });
            files.extend(file.map(|file| (alias.to_string(), file)));
            continue;
        }
        for entry in WalkDir::new(&local).min_depth(1).into_iter().flatten() {
            let file = fs::symlink_metadata(entry.path())
                .ok()
                .filter(|file| !file.is_dir() && !file.is_symlink());
            if let (Some(file), Ok(below)) = (file, entry.path().strip_prefix(&local)) {
                let path = format!("{host_path}/{}", below.display());
                files.insert(path.clone(), DeviceFile::new(&path, &file, true));
            }
        }
    }
    files
}

impl DeviceFile {
    fn new(path: &str, file: &Metadata, is_in_directory: bool) -> Self {
        // Before Linux 5.18, a device file has no birth time.
        let created = file.created().or(file.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
        let state = NewestFile {
            path: path.to_owned(),
            created,
            is_replugged: false,
            needs_new_pod: false,
        };
        Self {
            identity: (file.ino(), file.created().ok()),
            is_in_directory,
            is_in_reply: true,
            state,
        }
    }
}
