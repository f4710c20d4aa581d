//! Turns one backend's reports into lists for the kubelet.

use std::sync::Arc;

use devplug_inventory::{Holds, Ledger, Resource};
use devplug_kubelet::Front;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Report;
use super::journal::Journal;
use crate::config::BackendConfig;

/// Returns when the scanner is gone. Nothing registers before the first good scan.
pub async fn publish(
    config: BackendConfig,
    mut reports: watch::Receiver<Report>,
    mut holds: watch::Receiver<Holds>,
    mut front: Front,
) {
    let mut ledger = Ledger::new(config.entries.into(), config.forget_after);
    let mut journal = Journal::new(&config.name);
    loop {
        let Report { offers, down } = reports.borrow_and_update().clone();
        let mut next: Option<Instant> = None;
        if let Some(offers) = offers {
            let now = Instant::now();
            let listing = ledger.resolve(&offers, &holds.borrow_and_update(), now.into_std());
            let mut resources = listing.resources.clone();
            next = listing.expires.map(Instant::from_std);
            if let Some((since, reason)) = down {
                let end = since + config.grace;
                if now < end {
                    next = Some(next.map_or(end, |other| other.min(end)));
                } else {
                    let reason = format!("its backend is down: {reason}");
                    resources.iter_mut().for_each(|resource| resource.suspend(&reason));
                }
            }
            let resources = front.prepare(resources).await;
            // A device that was granted while the files were written must not move now.
            if holds.has_changed().unwrap_or(false)
                && ledger.resolve(&offers, &holds.borrow_and_update(), now.into_std()).resources
                    != listing.resources
            {
                continue;
            }
            let resources: Vec<Arc<Resource>> = resources.into_iter().map(Arc::new).collect();
            front.offer(&resources);
            journal.record(&resources, offers.unoffered.iter().chain(&listing.left_out));
        }
        tokio::select! {
            changed = reports.changed() => if changed.is_err() { return },
            Ok(()) = holds.changed() => {}
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}
