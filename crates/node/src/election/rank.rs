//! A rank tells which of two daemons is the newer.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use devplug_sdk::text;

use crate::atomic_write::write_durably;
use crate::layout::Layout;
use crate::mounts;

/// The ranks of this many pods are kept. Only two or three of those pods are ever alive.
const MAX_KEPT_RANKS: usize = 32;

/// The time at which a daemon's pod first started or, outside a pod, at which its process did.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(super) value: u64,
    /// The name of the empty file that records the pod's rank.
    pub(super) file: Option<String>,
}

impl Rank {
    /// The rank of the boot service, which every other daemon outranks.
    pub const BOOT_SERVICE: Self = Self { value: 0, file: None };

    /// Finds the pod's rank, or records a new one. Call this before anything that can fail, so that
    /// a pod that crashes at first keeps its rank. `pod` overrides the UID that the mounts show.
    pub fn load_or_create(layout: &Layout, pod: Option<&str>) -> Self {
        let dir = layout.handover_dir();
        let pod = pod.map(str::to_owned).or_else(mounts::pod_uid);
        let suffix = pod.map(|uid| format!("-{}.rank", text::fit(&uid, "-", 64)));
        // Each file's name starts with a rank, whether it is a pod's or a running daemon's.
        let names = fs::read_dir(&dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|e| e.file_name().into_string().ok());
        let mut known: Vec<(u64, String)> =
            names.filter_map(|name| Some((name.split_once('-')?.0.parse().ok()?, name))).collect();
        known.sort();
        if let Some((value, name)) = known
            .iter()
            .find(|(_, name)| suffix.as_ref().is_some_and(|s| name.get(20..) == Some(s)))
        {
            return Self { value: *value, file: Some(name.clone()) };
        }

        // The new rank is above all others, even if the clock was set back.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros());
        let rank = known
            .last()
            .map_or(0, |(rank, _)| rank.saturating_add(1))
            .max(now.try_into().unwrap_or(u64::MAX));
        let file = suffix.map(|suffix| format!("{rank:020}{suffix}"));
        if let Some(file) = file.as_ref().filter(|_| layout.plugin_dir.is_dir()) {
            // If this write fails, so do the election's writes, and the candidate logs those.
            let _ = write_durably(&dir.join(file), b"", SystemTime::now());
            for (_, name) in known
                .iter()
                .rev()
                .filter(|(_, name)| name.ends_with(".rank"))
                .skip(MAX_KEPT_RANKS - 1)
            {
                let _ = fs::remove_file(dir.join(name));
            }
        }
        Self { value: rank, file }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_keeps_its_rank_and_a_later_one_is_above_it_whatever_the_clock_says() {
        let temp = tempfile::tempdir().unwrap();
        let layout = Layout::within(temp.path(), "a");
        let old = Rank::load_or_create(&layout, Some("old"));
        fs::write(layout.handover_dir().join("09000000000000000000-future.rank"), "").unwrap();
        assert_eq!(Rank::load_or_create(&layout, Some("new")).value, 9_000_000_000_000_000_001);
        assert_eq!(Rank::load_or_create(&layout, Some("old")), old);

        (0..2 * MAX_KEPT_RANKS)
            .for_each(|n| assert!(Rank::load_or_create(&layout, Some(&n.to_string())) > old));
        assert_eq!(fs::read_dir(layout.handover_dir()).unwrap().count(), MAX_KEPT_RANKS);
    }
}
