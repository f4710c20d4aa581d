//! This module remembers which device files each path of a bundle has led to.
//!
//! If a device's ID is made of its paths, whatever is at those paths is that device. A pod must then
//! get the adapter that has replaced a broken one.

use std::collections::BTreeSet;

use devplug_sdk::{DeviceId, Notes};

use super::matches::Match;
use crate::discovery::File;
use crate::edits::Source;

/// A note with this prefix is for a path. Its value has the IDs of the files that were there, latest
/// first.
const PREFIX: &str = "path ";
/// A path remembers at most this many files.
const MAX_FILES: usize = 8;

pub(super) struct PathHistory<'a> {
    pub(super) notes: Notes,
    present: BTreeSet<&'a DeviceId>,
}

impl<'a> PathHistory<'a> {
    pub(super) fn new(old: &Notes, files: &'a [File]) -> Self {
        let notes = old.clone().into_iter().filter(|(key, _)| key.starts_with(PREFIX)).collect();
        Self { notes, present: files.iter().map(|file| &file.device.id).collect() }
    }

    /// Records the file of `found`, and gives it the aliases of the path's files that have left.
    pub(super) fn follow(&mut self, found: &mut Match) {
        let Source::DeviceFile(aliases) = &mut found.member.source else { return };
        let Some(own) = aliases.first().cloned() else { return };
        let note = self.notes.entry(format!("{PREFIX}{}", found.path)).or_default();
        let earlier = note.split(' ').flat_map(str::parse::<DeviceId>).filter(|id| *id != own);
        let earlier = Vec::from_iter(earlier.take(MAX_FILES - 1));
        *note = Vec::from_iter([&own].into_iter().chain(&earlier).map(DeviceId::as_str)).join(" ");
        aliases.extend(earlier.into_iter().filter(|id| !self.present.contains(id)));
    }
}
