//! When a daemon may ask for its turn.

use std::collections::BTreeMap;

use super::board::Peer;

/// How far one backend of the config has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Its first scan is under way.
    Pending,
    /// It has tried, and has had no good scan.
    Failed,
    /// It has had a good scan.
    Scanned,
    /// It has left the config, and runs for its pods' sake.
    Draining,
}

/// Whether we could serve without losing a backend that a ready daemon has. One that fails for all,
/// such as a GPU backend on a node with no GPU, holds up no upgrade.
pub(super) fn is_ready(progress: &BTreeMap<String, Progress>, peers: &[Peer]) -> bool {
    let is_matched = |peer: &Peer| {
        progress.iter().all(|(backend, progress)| match progress {
            Progress::Pending => false,
            Progress::Failed => !peer.facts.scanned.contains(backend),
            Progress::Scanned | Progress::Draining => true,
        })
    };
    let ready: Vec<&Peer> = peers.iter().filter(|peer| peer.facts.ready).collect();
    let has = |wanted: Progress| progress.values().any(|progress| *progress == wanted);
    (has(Progress::Scanned) || (has(Progress::Draining) && ready.is_empty()))
        && ready.into_iter().all(is_matched)
}

#[cfg(test)]
mod tests {
    use super::Progress::{Draining, Failed, Pending, Scanned};
    use super::*;
    use crate::handover::board::Facts;

    #[test]
    fn a_daemon_is_ready_when_it_has_all_that_the_incumbent_has() {
        let ready = |ours: [Progress; 2], theirs: Option<&[&str]>| {
            let progress = ["a", "b"].map(String::from).into_iter().zip(ours).collect();
            let facts = theirs.map(|scanned| Facts {
                scanned: scanned.iter().map(ToString::to_string).collect(),
                ready: true,
                ..Facts::default()
            });
            is_ready(
                &progress,
                &Vec::from_iter(facts.map(|facts| Peer {
                    name: String::new(),
                    is_newer: false,
                    facts,
                })),
            )
        };
        assert!(ready([Scanned, Pending], None), "alone, no backend waits for another");
        assert!(ready([Scanned, Failed], Some(&["a"])));
        assert!(!ready([Scanned, Failed], Some(&["a", "b"])));
        assert!(!ready([Scanned, Pending], Some(&["a"])));
        assert!(!ready([Failed, Failed], None));
        assert!(ready([Failed, Draining], None) && !ready([Failed, Draining], Some(&["b"])));
    }
}
