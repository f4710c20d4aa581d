//! This module finds out when containers last started.
//!
//! No API that a plugin can call tells that. But at each start, the kubelet makes a symbolic link to
//! the container's log, named `<pod>_<namespace>_<container>-<container ID>.log`. Only the links'
//! names and times are read, and never the logs.

use std::fs::{self, DirEntry};
use std::path::Path;
use std::time::SystemTime;

use crate::boot::boot_time;
use crate::pod_resources::ContainerRef;

/// The kubelet cuts a link's name to this length, before it appends `.log`.
const MAX_STEM_LEN: usize = 251;

/// The starts of containers in this boot, each with the name of its link without `.log`.
#[derive(Debug, Default)]
pub struct ContainerStarts(Vec<(String, SystemTime)>);

impl ContainerStarts {
    /// Reads the kubelet's links in `dir`. If there is no such directory, no start is known. This
    /// blocks.
    pub fn read(dir: &Path) -> Self {
        let boot = boot_time();
        let start = |link: DirEntry| {
            let made = link.metadata().ok()?.modified().ok().filter(|made| boot <= *made)?;
            Some((link.file_name().to_str()?.strip_suffix(".log")?.to_owned(), made))
        };
        Self(fs::read_dir(dir).into_iter().flatten().flatten().filter_map(start).collect())
    }

    /// Returns when the container last started, if that is known.
    pub fn of(&self, container: &ContainerRef) -> Option<SystemTime> {
        let ContainerRef { namespace, pod, container } = container;
        let prefix = format!("{pod}_{namespace}_{container}-");
        let is_own = |stem: &str| match stem.strip_prefix(&prefix) {
            Some(id) => id.bytes().all(|digit| digit.is_ascii_hexdigit()),
            None => stem.len() == MAX_STEM_LEN && prefix.starts_with(stem),
        };
        self.0.iter().filter(|(stem, _)| is_own(stem)).map(|(_, made)| *made).max()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_container_is_told_from_one_with_a_longer_name_and_is_found_under_a_cut_name() {
        let at = |second: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let long = "p".repeat(253);
        let stems = ["p_ns_main-0a", "p_ns_main-1b", "p_ns_main-2-3c", &long[..MAX_STEM_LEN]];
        let starts =
            ContainerStarts(stems.map(String::from).into_iter().zip((1..).map(at)).collect());
        let start = |pod: &str, container: &str| {
            starts.of(&ContainerRef {
                namespace: "ns".into(),
                pod: pod.into(),
                container: container.into(),
            })
        };
        assert_eq!(start("p", "main"), Some(at(2)));
        assert_eq!(start("p", "main-2"), Some(at(3)));
        assert_eq!(start(&long, "main"), Some(at(4)));
        assert_eq!(start("q", "main"), None);
    }
}
