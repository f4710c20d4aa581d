//! When a daemon may ask for its turn.

use std::collections::BTreeMap;

use super::peers::Peer;

/// How far one backend of the config has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanProgress {
    /// Its first scan is under way.
    Pending,
    /// It has tried, and has had no good scan.
    Failed,
    /// It has had a good scan.
    Scanned,
    /// It has left the config, and runs for its pods' sake.
    Retired,
}

/// Whether we could serve without losing a backend that a ready daemon has. One that fails for all,
/// such as a GPU backend on a node with no GPU, holds up no upgrade.
pub(super) fn is_ready(progress: &BTreeMap<String, ScanProgress>, peers: &[Peer]) -> bool {
    let is_matched = |peer: &Peer| {
        progress.iter().all(|(backend, progress)| match progress {
            ScanProgress::Pending => false,
            ScanProgress::Failed => !peer.announced.scanned.contains(backend),
            ScanProgress::Scanned | ScanProgress::Retired => true,
        })
    };
    let ready: Vec<&Peer> = peers.iter().filter(|peer| peer.is_ready()).collect();
    let has = |wanted: ScanProgress| progress.values().any(|progress| *progress == wanted);
    (has(ScanProgress::Scanned) || (has(ScanProgress::Retired) && ready.is_empty()))
        && ready.into_iter().all(is_matched)
}

#[cfg(test)]
mod tests {
    use super::ScanProgress::{Failed, Pending, Retired, Scanned};
    use super::*;
    use crate::election::peers::Announcement;

    #[test]
    fn a_daemon_is_ready_when_it_has_all_that_the_incumbent_has() {
        let ready = |ours: [ScanProgress; 2], theirs: Option<&[&str]>| {
            let progress = ["a", "b"].map(String::from).into_iter().zip(ours).collect();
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
            )
        };
        assert!(ready([Scanned, Pending], None), "alone, no backend waits for another");
        assert!(ready([Scanned, Failed], Some(&["a"])));
        assert!(!ready([Scanned, Failed], Some(&["a", "b"])));
        assert!(!ready([Scanned, Pending], Some(&["a"])));
        assert!(!ready([Failed, Failed], None));
        assert!(ready([Failed, Retired], None) && !ready([Failed, Retired], Some(&["b"])));
    }
}
