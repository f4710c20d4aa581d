//! The files through which the daemons of one instance see each other.
//!
//! Each daemon holds a lock on `<rank>-<nonce>.peer` for as long as it lives, and appends a line to
//! it for each fact: `scanned <backend>`, `config <n> <digest>`, `ready`, `overlap <n>`,
//! `serves <resource>`. Readers skip lines that they do not know. The daemon that serves holds a lock on `serving.peer`, and leaves a
//! line `open <resource>` in it for each name that it has bridged.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use devplug_sdk::ResourceName;

use super::rank::Rank;
use crate::file_id::FileId;
use crate::layout::Layout;

pub(super) const SUFFIX: &str = ".peer";
const LEADER_FILE: &str = "serving.peer";

/// What a daemon has said of itself. Announcement are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Announcement {
    /// The backends that have had a good scan.
    pub(super) scanned: BTreeSet<String>,
    /// The names that it has served.
    pub(super) served: BTreeSet<ResourceName>,
    /// The digest of its config, and how many it has had.
    pub(super) config: String,
    pub(super) configs: usize,
    /// It can serve all that the others can.
    pub(super) ready: bool,
    /// How often it has stepped down after serving without the lock, so perhaps beside another.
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
}

#[derive(Debug)]
pub(super) struct PeerDirectory {
    dir: PathBuf,
    name: String,
    rank_file: Option<String>,
    /// Our own file, and the lines in it.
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

    /// Whether we were on the board and are no more, as when the plugin directory is replaced.
    pub(super) fn was_deleted(&mut self) -> bool {
        self.leader_lock.take_if(|file| !is_at(file, &self.dir.join(LEADER_FILE)));
        self.own.take_if(|(file, _)| !is_at(file, &self.dir.join(&self.name))).is_some()
    }

    pub(super) fn announce(&mut self, announced: &Announcement) -> io::Result<()> {
        let (file, written) = match &mut self.own {
            Some(own) => own,
            empty => {
                fs::create_dir_all(&self.dir)?;
                self.rank_file
                    .as_ref()
                    .map(|name| File::create(self.dir.join(name)))
                    .transpose()?;
                // Locked before it has its name, or a peer would take it for a dead daemon's.
                let file = tempfile::NamedTempFile::new_in(&self.dir)?;
                file.as_file().try_lock()?;
                empty.insert((file.persist(self.dir.join(&self.name))?, BTreeSet::new()))
            }
        };
        let scanned = announced.scanned.iter().map(|backend| format!("scanned {backend}\n"));
        let overlaps = (0..announced.overlaps).map(|n| format!("overlap {n}\n"));
        let config = format!("config {} {}\n", announced.configs, announced.config);
        let served = announced.served.iter().map(|name| format!("serves {name}\n"));
        let ready = announced.ready.then(|| "ready\n".to_owned());
        for line in scanned.chain([config]).chain(overlaps).chain(ready).chain(served) {
            if !written.contains(&line) {
                file.write_all(line.as_bytes())?;
                written.insert(line);
            }
        }
        Ok(())
    }

    /// The other live daemons. It removes the files of dead ones.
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

    /// Takes the right to serve, if it is free.
    pub(super) fn lock_leader(&mut self) -> bool {
        if self.leader_lock.is_none() {
            // A failed try opens it only to read, which wakes nobody.
            let path = self.dir.join(LEADER_FILE);
            let file = File::open(&path).or_else(|_| File::create(&path));
            self.leader_lock = file.ok().filter(|file| file.try_lock().is_ok());
        }
        self.leader_lock.is_some()
    }

    pub(super) fn has_leader_lock(&self) -> bool {
        self.leader_lock.is_some()
    }

    /// The names that the last holder of the lock left open. Only the first call has them.
    pub(super) fn take_bridged(&self) -> BTreeSet<ResourceName> {
        let path = self.dir.join(LEADER_FILE);
        let text = self.leader_lock.as_ref().and_then(|_| fs::read_to_string(&path).ok());
        let text = text.filter(|text| !text.is_empty() && fs::write(&path, "").is_ok());
        let lines = text.iter().flat_map(|text| text.lines());
        lines.filter_map(|line| line.strip_prefix("open ")?.parse().ok()).collect()
    }

    pub(super) fn unlock_leader(&mut self, open: &BTreeSet<ResourceName>) {
        if self.has_leader_lock() && !open.is_empty() {
            // Without it the next daemon only waits for a teardown that does not come.
            let lines: String = open.iter().map(|name| format!("open {name}\n")).collect();
            let _ = fs::write(self.dir.join(LEADER_FILE), lines);
        }
        if self.leader_lock.take().is_some() {
            // Closing a file that was open for writing wakes the others.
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

/// The names that the live daemons of other instances serve.
pub(crate) fn served_by_other_instances(layout: &Layout) -> BTreeSet<ResourceName> {
    let files = layout
        .other_handover_dirs()
        .flat_map(|dir| peer_files(&dir).map(move |name| dir.join(name)));
    files.filter_map(|path| read_if_alive(&path)).flat_map(|announced| announced.served).collect()
}

fn is_at(file: &File, path: &Path) -> bool {
    let [open, named] =
        [file.metadata(), path.metadata()].map(|file| Some(FileId::from(file.ok()?).inode()));
    open.is_some() && open == named
}

fn read_if_alive(path: &Path) -> Option<Announcement> {
    let mut file = File::open(path).ok()?;
    if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        let _ = fs::remove_file(path);
        return None;
    }
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let scanned = text.lines().filter_map(|line| line.strip_prefix("scanned ")).map(str::to_owned);
    let overlaps = text.lines().filter(|line| line.starts_with("overlap ")).count();
    let configs: Vec<&str> = text.lines().filter(|line| line.starts_with("config ")).collect();
    Some(Announcement {
        config: configs.last().and_then(|line| line.split(' ').nth(2)).unwrap_or("").to_owned(),
        configs: configs.len(),
        scanned: scanned.collect(),
        served: text
            .lines()
            .filter_map(|line| line.strip_prefix("serves ")?.parse().ok())
            .collect(),
        overlaps,
        ready: text.lines().any(|line| line == "ready"),
    })
}
