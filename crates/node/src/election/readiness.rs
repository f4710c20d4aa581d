//! This module decides when a daemon is ready to lead.

use std::collections::BTreeMap;

use super::peers::Peer;

/// How far one backend of the config has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanProgress {
    /// The backend's first scan is under way.
    Pending,
    /// The backend has tried to scan, and has never succeeded.
    Failed,
    /// The backend has had a good scan.
    Scanned,
    /// The backend has left the config, and runs only because pods hold its devices.
    Retired,
}

/// Returns whether this daemon could lead without losing a backend that a ready peer has. A backend
/// that fails for every daemon, such as a GPU backend on a node with no GPU, delays no upgrade.
///
/// A daemon that `reports_to_cluster` needs no backend at all, since a node's lack of devices is
/// worth reporting, and since one config may serve nodes that have none.
pub(super) fn is_ready(
    progress: &BTreeMap<String, ScanProgress>,
    peers: &[Peer],
    reports_to_cluster: bool,
) -> bool {
    let is_matched = |peer: &Peer| {
        progress.iter().all(|(backend, progress)| match progress {
            ScanProgress::Pending => false,
            ScanProgress::Failed => !peer.announced.scanned.contains(backend),
            ScanProgress::Scanned | ScanProgress::Retired => true,
        })
    };
    let ready: Vec<&Peer> = peers.iter().filter(|peer| peer.is_ready()).collect();
    let has = |wanted: ScanProgress| progress.values().any(|progress| *progress == wanted);
    let may_have_none = reports_to_cluster
        && !has(ScanProgress::Pending)
        && (!has(ScanProgress::Failed)
            || ready.iter().all(|peer| peer.announced.scanned.is_empty()));
    (may_have_none
        || has(ScanProgress::Scanned)
        || (has(ScanProgress::Retired) && ready.is_empty()))
        && ready.into_iter().all(is_matched)
}

#[cfg(test)]
mod tests {
    use super::ScanProgress::{Failed, Pending, Retired, Scanned};
    use super::*;
    use crate::election::peers::Announcement;

    #[test]
    fn a_daemon_is_ready_when_it_has_all_that_the_leader_has() {
        let decide = |ours: &[ScanProgress], theirs: Option<&[&str]>, reports: bool| {
            let progress = ["a", "b"].map(String::from).into_iter().zip(ours.to_vec()).collect();
            let announced = theirs.map(|scanned| Announcement {
                scanned: scanned.iter().map(ToString::to_string).collect(),
                ready: true,
                ..Announcement::default()
            });
            is_ready(
                &progress,
                &Vec::from_iter(announced.map(|announced| Peer {
                    name: String::new(),
                    is_newer: false,
                    announced,
                })),
                reports,
            )
        };
        assert!(decide(&[], Some(&["a"]), true) && !decide(&[], None, false));
        assert!(decide(&[Failed], None, true) && decide(&[Failed], Some(&[]), true));
        assert!(!decide(&[Failed], Some(&["b"]), true) && !decide(&[Pending], None, true));
        let ready = |ours: [ScanProgress; 2], theirs| decide(&ours, theirs, false);
        assert!(ready([Scanned, Pending], None), "alone, no backend waits for another");
        assert!(ready([Scanned, Failed], Some(&["a"])));
        assert!(!ready([Scanned, Failed], Some(&["a", "b"])));
        assert!(!ready([Scanned, Pending], Some(&["a"])));
        assert!(!ready([Failed, Failed], None));
        assert!(ready([Failed, Retired], None) && !ready([Failed, Retired], Some(&["b"])));
    }
}
