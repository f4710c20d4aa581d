//! These functions find the config's entries for an explanation, and cite them.

use devplug_config::directory;
use devplug_inventory::{Entry, EntryState, MatchResult};
use devplug_sdk::Device;

use crate::backend::BackendView;
use crate::snapshot::NodeSnapshot;

impl NodeSnapshot {
    /// Returns an entry's name and line, by which an admin can find it.
    pub(super) fn cite(&self, backend: &BackendView, index: usize) -> String {
        let name = &backend.config.entries[index].name;
        match self.place(backend, index) {
            Some((Some(file), line)) => format!("{name} ({file}, line {line})"),
            Some((None, line)) => format!("{name} (line {line})"),
            None => name.to_string(),
        }
    }

    /// Returns an entry's file, if the config is a directory, and its line. A default resource has
    /// neither.
    pub(super) fn place(
        &self,
        backend: &BackendView,
        index: usize,
    ) -> Option<(Option<&str>, usize)> {
        let line = *self.config.lines.get(&backend.config.name)?.get(index)?;
        Some(directory::locate(&self.config.text, line))
    }
}

/// Matches the device against each live entry, in the config's order.
pub(super) fn match_entries<'a>(
    backend: &'a BackendView,
    device: Option<&'a Device>,
) -> Vec<(usize, &'a Entry, MatchResult<'a>)> {
    let live = live_entries(backend);
    live.filter_map(|(index, entry)| Some((index, entry, entry.match_device(device?)))).collect()
}

/// Returns the entries that can take new devices, each with its index.
pub(super) fn live_entries(backend: &BackendView) -> impl Iterator<Item = (usize, &Entry)> {
    backend.config.entries.iter().enumerate().filter(|(_, entry)| entry.state == EntryState::Live)
}

pub(super) fn named_entries<'a>(backend: &'a BackendView, name: &str) -> Vec<(usize, &'a Entry)> {
    live_entries(backend).filter(|(_, entry)| is_named(entry, name)).collect()
}

/// Returns whether `name` is the entry's name, as written or with its placeholders filled in.
pub(super) fn is_named(entry: &Entry, name: &str) -> bool {
    entry.name.to_string() == name || name.parse().is_ok_and(|name| entry.name.covers(&name))
}
