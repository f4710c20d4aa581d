//! This module carries what a pod or a pulled cable can hide from one scan to the next. The daemon
//! stores these notes, so they also outlast a restart.

use std::sync::LazyLock;

use devplug_sdk::Notes;

use crate::hardware::Function;
use crate::queries::QueryResult;

/// The first group of the boot ID is enough to tell one boot from the next.
static BOOT: LazyLock<String> = LazyLock::new(|| {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    id.unwrap_or_default().chars().take(8).collect()
});

/// The notes of the last scan, and those of this one. A note that is not written again is dropped.
pub(crate) struct ScanNotes<'a> {
    pub(crate) old: &'a Notes,
    pub(crate) new: Notes,
}

impl<'a> ScanNotes<'a> {
    pub(crate) fn new(old: &'a Notes) -> Self {
        Self { old, new: Notes::new() }
    }

    /// Returns the value of `result`, or else the last value that was stored under `key`.
    pub(crate) fn or_last_known(&mut self, key: String, result: QueryResult) -> QueryResult {
        let value = result.clone().ok().flatten().or_else(|| self.old.get(&key).cloned());
        self.new.extend(value.clone().map(|value| (key, value)));
        if value.is_some() { Ok(value) } else { result }
    }
}

/// Returns the ID of the function that a note is about, which is the second word of its key.
pub(crate) fn subject(key: &str) -> Option<&str> {
    key.split(' ').nth(1)
}

/// Returns the key of a note that ends with a reboot, or when the function is created anew.
pub(crate) fn lifetime_key(topic: &str, function: &Function) -> String {
    format!("{topic} {} {}/{}", function.id, *BOOT, function.dir.inode())
}
