//! This module reports the daemon's state to systemd. Without systemd, it does nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use devplug_boot_service::BootService;
use devplug_node::ScanProgress;
use sd_notify::{NotifyState, notify, watchdog_enabled};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::daemon::Daemon;

/// The kubelet's start waits for the daemon's, so a backend that hangs may delay it only this long.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells systemd that the daemon has started once each backend has tried a scan, so that the daemon
/// can register as soon as the kubelet is up. Then pings systemd's watchdog for as long as pods can
/// be admitted.
pub(crate) async fn report(
    daemon: Arc<Daemon>,
    mut progress: watch::Receiver<BTreeMap<String, ScanProgress>>,
) {
    let have_tried = |all: &BTreeMap<String, ScanProgress>| {
        all.values().all(|progress| *progress != ScanProgress::Pending)
    };
    let is_boot_service = daemon.run.until_pod.is_some();
    let start = async {
        // The first change sets the backends, of which a node may have none.
        progress.changed().await.ok()?;
        let count = progress.wait_for(have_tried).await.ok()?.len();
        // The pods' lists must be ready too, or the kubelet could be the quicker.
        let has_pods = daemon.node.allocations.holds().borrow().iter().next().is_some();
        if is_boot_service && has_pods && !daemon.node.election.has_peers() {
            daemon.backends.published.subscribe().wait_for(|all| all.len() >= count).await.ok()?;
        }
        Some(())
    };
    let _ = timeout(START_TIMEOUT, start).await;
    if let Err(error) = notify(&[NotifyState::Ready]) {
        warn!(%error, "cannot tell systemd that the daemon has started");
    }
    if is_boot_service {
        let service = BootService::new(&daemon.settings.layout);
        tokio::task::spawn_blocking(move || {
            service.record_start().inspect_err(|error| warn!(%error, "cannot record the start"))
        });
    }
    let Some(limit) = watchdog_enabled() else { return };
    loop {
        daemon.front_ends.device_plugins.ping().await;
        // The error is ignored, because systemd reports a watchdog that gets no pings.
        let _ = notify(&[NotifyState::Watchdog]);
        sleep(limit / 3).await;
    }
}
