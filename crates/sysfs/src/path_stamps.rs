//! This module tells whether a search of the host's files would give the same result again. A
//! search takes hundreds of lookups, and a directory's change time covers all lookups in it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Two changes within this many seconds can get the same time on some file systems.
const TIME_GRANULARITY: i64 = 2;
/// Stamps expire, because a search may have missed a file through a read error that has passed.
const LIFETIME: Duration = Duration::from_secs(300);

/// The device, the inode and the change time of a file, or `None` if the file is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

/// The paths that a search depends on. Clones add to the same set.
#[derive(Debug, Clone, Default)]
pub struct VisitedPaths(Arc<Mutex<BTreeSet<PathBuf>>>);

/// The state of those paths after the search.
#[derive(Debug)]
pub struct PathStamps {
    stamps: Vec<(PathBuf, Stamp)>,
    taken: Instant,
}

impl VisitedPaths {
    /// Adds a path, as this process sees it.
    pub fn insert(&self, path: PathBuf) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(path);
    }

    /// Returns `None` if a path may have changed since the search `began`.
    pub fn into_stamps(self, began: SystemTime) -> Option<PathStamps> {
        let began = i64::try_from(began.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
        let paths = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let settled = |path: PathBuf| match stamp(&path) {
            Some((_, _, changed, _)) if changed + TIME_GRANULARITY >= began => None,
            stamp => Some((path, stamp)),
        };
        let stamps = paths.into_iter().map(settled).collect::<Option<_>>()?;
        Some(PathStamps { stamps, taken: Instant::now() })
    }
}

impl PathStamps {
    /// Returns whether no path has changed since the search.
    pub fn are_current(&self) -> bool {
        self.taken.elapsed() < LIFETIME
            && self.stamps.iter().all(|(path, then)| stamp(path) == *then)
    }
}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.ctime(), file.ctime_nsec()))
}
