//! The daemons of one instance see each other through the files of this module.
//!
//! Each daemon keeps `<rank>-<nonce>.peer` locked for as long as it lives, and appends a line to
//! that file for each fact: `scanned <backend>`, `config <n> <digest>`, `offers <devices>`, `ready`,
//! `overlap <n>`, `group <name>`, `serves <resource>`, `successor <file>` and `took over <n>`.
//! Readers skip lines that they do not know.
//!
//! The leader also keeps `serving.peer` locked. When it steps down, it leaves a line `open
//! <resource>` in that file for each resource that it has bridged.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use devplug_sdk::ResourceName;
use devplug_sysfs::FileId;

use super::rank::Rank;
use crate::layout::Layout;
use crate::offered_devices::OfferedDevices;

pub(super) const SUFFIX: &str = ".peer";
const LEADER_FILE: &str = "serving.peer";

/// The facts that a daemon has announced about itself. Facts are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Announcement {
    /// The backends that have had a good scan.
    pub(super) scanned: BTreeSet<String>,
    /// The resources that the daemon has served.
    pub(super) served: BTreeSet<ResourceName>,
    /// The chart's group of nodes that the daemon runs for.
    pub(super) group: Option<String>,
    /// The digest of the daemon's config.
    pub(super) config_digest: String,
    /// The number of configs that the daemon has had.
    pub(super) config_count: usize,
    /// The devices that the daemon had when it became ready, if it had a peer to tell.
    pub(super) offers: Option<OfferedDevices>,
    /// The files of the daemons to which this one has begun a handover.
    pub(super) successors: BTreeSet<String>,
    /// How often the daemon has begun to lead, and has then dealt with every bridged resource.
    pub(super) takeovers: usize,
    /// Whether the daemon can serve all that its peers can.
    pub(super) ready: bool,
    /// How often the daemon has stepped down after leading without the lock, which means that
    /// another daemon may have led at the same time.
    pub(super) overlaps: usize,
}

/// Another live daemon.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Peer {
    pub(super) name: String,
    pub(super) is_newer: bool,
    pub(super) announced: Announcement,
}

impl Peer {
    pub(super) fn is_ready(&self) -> bool {
        self.announced.ready
    }

    pub(super) fn is_boot_service(&self) -> bool {
        let rank = self.name.split_once('-').and_then(|(rank, _)| rank.parse().ok());
        rank == Some(Rank::BOOT_SERVICE.value)
    }
}

/// The directory of the election's files, as one daemon uses it.
#[derive(Debug)]
pub(super) struct PeerDirectory {
    dir: PathBuf,
    /// The name of this daemon's own file.
    pub(super) name: String,
    rank_file: Option<String>,
    /// This daemon's own file, and the lines that have been written to it.
    own: Option<(File, BTreeSet<String>)>,
    leader_lock: Option<File>,
}

impl PeerDirectory {
    pub(super) fn new(dir: PathBuf, rank: Rank) -> Self {
        Self {
            dir,
            name: format!("{:020}-{:08x}{SUFFIX}", rank.value, fastrand::u32(..)),
            rank_file: rank.file,
            own: None,
            leader_lock: None,
        }
    }

    /// Returns whether this daemon's file has disappeared, as it does when the plugin directory is
    /// replaced.
    pub(super) fn was_deleted(&mut self) -> bool {
        self.leader_lock.take_if(|file| !is_at(file, &self.dir.join(LEADER_FILE)));
        self.own.take_if(|(file, _)| !is_at(file, &self.dir.join(&self.name))).is_some()
    }

    /// Appends the facts that this daemon's file lacks, and creates the file if need be.
    pub(super) fn announce(&mut self, announced: &Announcement) -> io::Result<()> {
        let (file, written) = match &mut self.own {
            Some(own) => own,
            empty => {
                fs::create_dir_all(&self.dir)?;
                self.rank_file
                    .as_ref()
                    .map(|name| File::create(self.dir.join(name)))
                    .transpose()?;
                // The file is locked before it gets its name, or a peer would take it for a dead
                // daemon's.
                let file = tempfile::NamedTempFile::new_in(&self.dir)?;
                file.as_file().try_lock()?;
                empty.insert((file.persist(self.dir.join(&self.name))?, BTreeSet::new()))
            }
        };
        let scanned = announced.scanned.iter().map(|backend| format!("scanned {backend}\n"));
        let overlaps = (0..announced.overlaps).map(|n| format!("overlap {n}\n"));
        let config = format!("config {} {}\n", announced.config_count, announced.config_digest);
        let served = announced.served.iter().map(|name| format!("serves {name}\n"));
        let ready = announced.ready.then(|| "ready\n".to_owned());
        let group = announced.group.as_ref().map(|group| format!("group {group}\n"));
        let offers = announced.offers.as_ref().map(|offers| format!("offers{offers}\n"));
        let successors = announced.successors.iter().map(|name| format!("successor {name}\n"));
        let takeovers = (0..announced.takeovers).map(|n| format!("took over {n}\n"));
        // A peer that reads `ready` has read the lines before it to their ends.
        let before_ready = scanned.chain(group).chain([config]).chain(overlaps).chain(offers);
        for line in before_ready.chain(ready).chain(served).chain(successors).chain(takeovers) {
            if !written.contains(&line) {
                file.write_all(line.as_bytes())?;
                written.insert(line);
            }
        }
        Ok(())
    }

    /// Returns the other live daemons, and removes the files of dead ones.
    pub(super) fn peers(&self) -> Vec<Peer> {
        let others = peer_files(&self.dir).filter(|name| *name != self.name);
        others
            .filter_map(|name| {
                Some(Peer {
                    announced: read_if_alive(&self.dir.join(&name))?,
                    is_newer: name > self.name,
                    name,
                })
            })
            .collect()
    }

    /// Takes the leader's lock if it is free. Returns whether this daemon has the lock.
    pub(super) fn lock_leader(&mut self) -> bool {
        if self.leader_lock.is_none() {
            // A failed attempt opens the file only for reading, which wakes no peer.
            let path = self.dir.join(LEADER_FILE);
            let file = File::open(&path).or_else(|_| File::create(&path));
            self.leader_lock = file.ok().filter(|file| file.try_lock().is_ok());
        }
        self.leader_lock.is_some()
    }

    pub(super) fn has_leader_lock(&self) -> bool {
        self.leader_lock.is_some()
    }

    /// Returns the resources that the previous leader bridged, and clears the record of them.
    pub(super) fn take_bridged(&self) -> BTreeSet<ResourceName> {
        let path = self.dir.join(LEADER_FILE);
        let text = self.leader_lock.as_ref().and_then(|_| fs::read_to_string(&path).ok());
        let text = text.filter(|text| !text.is_empty() && fs::write(&path, "").is_ok());
        let lines = text.iter().flat_map(|text| text.lines());
        lines.filter_map(|line| line.strip_prefix("open ")?.parse().ok()).collect()
    }

    /// Releases the leader's lock, and records the `bridged` resources for the next leader.
    pub(super) fn unlock_leader(&mut self, bridged: &BTreeSet<ResourceName>) {
        if self.has_leader_lock() && !bridged.is_empty() {
            // If this write fails, the next leader merely waits for a teardown that does not come.
            let lines: String = bridged.iter().map(|name| format!("open {name}\n")).collect();
            let _ = fs::write(self.dir.join(LEADER_FILE), lines);
        }
        if self.leader_lock.take().is_some() {
            // Closing a file that was open for writing wakes the peers.
            let _ = File::options().append(true).open(self.dir.join(LEADER_FILE));
        }
    }
}

impl Drop for PeerDirectory {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.dir.join(&self.name));
    }
}

fn peer_files(dir: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.ends_with(SUFFIX) && name != LEADER_FILE)
}

/// Returns the resources that the live daemons of other instances serve.
pub(crate) fn served_by_other_instances(layout: &Layout) -> BTreeSet<ResourceName> {
    let files = layout
        .other_handover_dirs()
        .flat_map(|dir| peer_files(&dir).map(move |name| dir.join(name)));
    files.filter_map(|path| read_if_alive(&path)).flat_map(|announced| announced.served).collect()
}

/// Returns whether `path` still leads to the open `file`.
fn is_at(file: &File, path: &Path) -> bool {
    let [open, named] =
        [file.metadata(), path.metadata()].map(|file| Some(FileId::from(file.ok()?).inode()));
    open.is_some() && open == named
}

/// Reads a peer's file. A file that is not locked belongs to a dead daemon, and is removed.
fn read_if_alive(path: &Path) -> Option<Announcement> {
    let mut file = File::open(path).ok()?;
    if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        let _ = fs::remove_file(path);
        return None;
    }
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let after = |prefix: &'static str| text.lines().filter_map(move |one| one.strip_prefix(prefix));
    let overlaps = text.lines().filter(|line| line.starts_with("overlap ")).count();
    let configs: Vec<&str> = text.lines().filter(|line| line.starts_with("config ")).collect();
    Some(Announcement {
        config_digest: configs
            .last()
            .and_then(|line| line.split(' ').nth(2))
            .unwrap_or("")
            .to_owned(),
        config_count: configs.len(),
        scanned: after("scanned ").map(str::to_owned).collect(),
        served: after("serves ").flat_map(str::parse).collect(),
        group: after("group ").next().map(str::to_owned),
        offers: after("offers").next().map(OfferedDevices::parse),
        successors: after("successor ").map(str::to_owned).collect(),
        takeovers: after("took over ").count(),
        overlaps,
        ready: text.lines().any(|line| line == "ready"),
    })
}
