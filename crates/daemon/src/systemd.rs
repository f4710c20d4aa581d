//! Tells systemd how the daemon is. Under anything else it does nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use devplug_device_plugin::DevicePluginSet;
use devplug_node::ScanProgress;
use sd_notify::{NotifyState, notify, watchdog_enabled};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

/// The kubelet's start waits for ours, so a backend that hangs may hold it up only this long.
const LONGEST_START: Duration = Duration::from_secs(30);

/// Counts the daemon as started once each backend has tried a scan, so that it can register the
/// moment that the kubelet is there. Then feeds the watchdog while pods can be admitted.
pub(crate) async fn report(
    mut progress: watch::Receiver<BTreeMap<String, ScanProgress>>,
    device_plugins: Arc<DevicePluginSet>,
) {
    let have_tried = |all: &BTreeMap<String, ScanProgress>| {
        !all.is_empty() && all.values().all(|progress| *progress != ScanProgress::Pending)
    };
    let _ = timeout(LONGEST_START, progress.wait_for(have_tried)).await;
    if let Err(error) = notify(&[NotifyState::Ready]) {
        warn!(%error, "cannot tell systemd that we have started");
    }
    let Some(limit) = watchdog_enabled() else { return };
    loop {
        device_plugins.ping().await;
        // If this keeps failing, systemd says so.
        let _ = notify(&[NotifyState::Watchdog]);
        sleep(limit / 3).await;
    }
}
