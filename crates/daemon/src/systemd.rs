//! This module reports the daemon's state to systemd. Without systemd, it does nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use devplug_device_plugin::DevicePluginSet;
use devplug_node::ScanProgress;
use sd_notify::{NotifyState, notify, watchdog_enabled};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

/// The kubelet's start waits for the daemon's, so a backend that hangs may delay it only this long.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells systemd that the daemon has started once each backend has tried a scan, so that the daemon
/// can register as soon as the kubelet is up. Then pings systemd's watchdog for as long as pods can
/// be admitted.
pub(crate) async fn report(
    mut progress: watch::Receiver<BTreeMap<String, ScanProgress>>,
    device_plugins: Arc<DevicePluginSet>,
) {
    let have_tried = |all: &BTreeMap<String, ScanProgress>| {
        all.values().all(|progress| *progress != ScanProgress::Pending)
    };
    // The first change sets the backends, of which a node may have none.
    if progress.changed().await.is_ok() {
        let _ = timeout(START_TIMEOUT, progress.wait_for(have_tried)).await;
    }
    if let Err(error) = notify(&[NotifyState::Ready]) {
        warn!(%error, "cannot tell systemd that the daemon has started");
    }
    let Some(limit) = watchdog_enabled() else { return };
    loop {
        device_plugins.ping().await;
        // The error is ignored, because systemd reports a watchdog that gets no pings.
        let _ = notify(&[NotifyState::Watchdog]);
        sleep(limit / 3).await;
    }
}
