//! This module keeps the files that a backend leaves for other programs. All of its functions block.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use devplug_inventory::Offer;
use devplug_node::{Layout, atomic_write};
use devplug_sdk::{AbsolutePath, HostFile};

use crate::directory::cannot_write;
use crate::published::modified;

/// The files that have been written, each with its time and the number of offers that have it.
#[derive(Debug, Default)]
pub(crate) struct WrittenFiles(BTreeMap<AbsolutePath, (SystemTime, usize)>);

impl WrittenFiles {
    /// Writes the files of `offers`, and removes those that only the `replaced` offers had. `None`
    /// stands for all earlier offers. Returns the first failure.
    pub(crate) fn sync(
        &mut self,
        layout: &Layout,
        offers: &[Arc<Offer>],
        replaced: Option<&[Arc<Offer>]>,
    ) -> Option<String> {
        let candidates = match replaced {
            Some(replaced) => Vec::from_iter(files_of(replaced).map(|file| file.path.clone())),
            None => self.0.keys().cloned().collect(),
        };
        for path in &candidates {
            if let Some((_, users)) = self.0.get_mut(path) {
                *users = if replaced.is_some() { users.saturating_sub(1) } else { 0 };
            }
        }
        let mut failure = None;
        for file in files_of(offers) {
            let path = layout.host_file(file.path.as_str());
            // A file that cannot be updated is not kept: it could describe another device.
            match atomic_write::publish(&path, &file.contents) {
                Ok(()) => {
                    let (time, users) = self.0.entry(file.path.clone()).or_insert((UNIX_EPOCH, 0));
                    (*time, *users) = (modified(&path).unwrap_or(UNIX_EPOCH), *users + 1);
                }
                Err(error) => failure = failure.or(Some(cannot_write(&path, &error))),
            }
        }
        for path in candidates {
            if self.0.get(&path).is_some_and(|(_, users)| *users == 0) {
                self.0.remove(&path);
                let _ = fs::remove_file(layout.host_file(path.as_str()));
            }
        }
        failure
    }

    /// Returns the host path of each file, with the time at which it was written.
    pub(crate) fn times(&self) -> BTreeMap<String, SystemTime> {
        self.0.iter().map(|(path, (time, _))| (path.to_string(), *time)).collect()
    }
}

fn files_of(offers: &[Arc<Offer>]) -> impl Iterator<Item = &HostFile> {
    offers.iter().flat_map(|offer| &offer.edits).flat_map(|edits| &edits.files)
}
