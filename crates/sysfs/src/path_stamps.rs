//! This module tells whether a search of the host's files would give the same result again. A
//! search takes hundreds of lookups, and a directory's change time covers all lookups in it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::file_id::FileVersion;

/// Two changes within this many seconds can get the same time on some file systems.
const TIME_GRANULARITY: i64 = 2;

/// The paths that a search depends on. Clones add to the same set.
#[derive(Debug, Clone, Default)]
pub struct VisitedPaths(Arc<Mutex<Search>>);

#[derive(Debug, Default)]
struct Search {
    paths: BTreeSet<PathBuf>,
    has_failed: bool,
}

/// The state of those paths after the search. A missing file has no version.
#[derive(Debug)]
pub struct PathStamps(Vec<(PathBuf, Option<FileVersion>)>);

impl VisitedPaths {
    /// Adds a path, as this process sees it.
    pub fn insert(&self, path: PathBuf) {
        self.search().paths.insert(path);
    }

    /// Records an error of the search. Unless a file was merely absent, the error may pass with no
    /// change to any path.
    pub fn record_error(&self, error: &io::Error) {
        self.search().has_failed |=
            !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    }

    /// Returns `None` if a read has failed, or a path may have changed since the search `began`.
    pub fn into_stamps(self, began: SystemTime) -> Option<PathStamps> {
        let began = i64::try_from(began.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
        let Search { paths, has_failed: false } = std::mem::take(&mut *self.search()) else {
            return None;
        };
        let settled = |path: PathBuf| match FileVersion::of(&path) {
            Some(version) if version.change_time() + TIME_GRANULARITY >= began => None,
            version => Some((path, version)),
        };
        paths.into_iter().map(settled).collect::<Option<_>>().map(PathStamps)
    }

    fn search(&self) -> MutexGuard<'_, Search> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PathStamps {
    /// Returns whether no path has changed since the search.
    pub fn are_current(&self) -> bool {
        self.0.iter().all(|(path, then)| FileVersion::of(path) == *then)
    }
}
