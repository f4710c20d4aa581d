//! This module has the daemon's two parts in the boot service. In a pod, it keeps the service
//! installed. As the service, it leaves once the pod's daemon has taken over.

use std::sync::Arc;
use std::time::Duration;

use devplug_boot_service::{BootService, Condition, Error, Pod};
use devplug_device_plugin::LAST_CALLS;
use devplug_node::Role;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use crate::daemon::Daemon;

/// The daemon looks this often whether it is time to install the service, or to leave.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A service that is damaged or could not be installed is installed again after this long.
const REPAIR_INTERVAL: Duration = Duration::from_secs(60);

/// Installs the service whenever this daemon leads and is ready, so that the host never gets an
/// image that does not work.
pub(crate) async fn keep_installed(daemon: Arc<Daemon>, pod: Pod, uid: String) {
    let service = BootService::new(&daemon.settings.layout);
    let mut leadership = daemon.node.election.leadership();
    let mut last: Option<Result<(), Error>> = None;
    while leadership.wait_for(|is_leader| *is_leader).await.is_ok() {
        if daemon.readiness().is_err() {
            sleep(POLL_INTERVAL).await;
            continue;
        }
        let (service, pod, uid, has_installed) =
            (service.clone(), pod.clone(), uid.clone(), last == Some(Ok(())));
        let install = move || {
            let is_whole =
                !matches!(service.condition(), Condition::Absent | Condition::Incomplete(_));
            let is_done = has_installed && is_whole && service.pod().as_ref() == Some(&uid);
            if !is_done && service.install(&pod, &uid)? {
                info!(unit = service.name, "installed the boot service");
            }
            Ok(())
        };
        let Ok(outcome) = spawn_blocking(install).await else { return };
        if let Err(error) = &outcome
            && last.as_ref() != Some(&outcome)
        {
            error!(%error, "cannot install the boot service; pods may not survive a reboot");
        }
        last = Some(outcome);
        tokio::select! {
            _ = leadership.changed() => {}
            () = sleep(REPAIR_INTERVAL) => {}
        }
    }
}

/// Removes the service if this pod installed it, and stops because the chart was uninstalled or no
/// longer asks for the service. A pod that stops for a reboot must leave it.
#[cfg(feature = "cluster")]
pub(crate) async fn remove_if_uninstalled(daemon: &Daemon, pod: &Pod, uid: &str) {
    /// The pod has 10 s to stop.
    const API_TIMEOUT: Duration = Duration::from_secs(4);

    let service = BootService::new(&daemon.settings.layout);
    if service.pod().as_deref() != Some(uid) {
        return;
    }
    let client = devplug_k8s::ApiClient::default();
    let answer = client.may_read_daemon_set(&pod.namespace, &pod.daemon_set);
    match tokio::time::timeout(API_TIMEOUT, answer).await {
        Ok(Ok(true)) => {}
        Ok(Ok(false)) => remove(&service),
        Ok(Err(error)) => warn!(reason = error.reason, "the boot service stays"),
        Err(_) => warn!(reason = "the API server does not answer", "the boot service stays"),
    }
}

/// Returns when the boot service has no more to do. It removes itself once its pod has been gone for
/// `limit` with no other in its place, as after an uninstall while the node was down.
pub(crate) async fn until_replaced(daemon: &Daemon, limit: Duration) {
    let (service, election) = (BootService::new(&daemon.settings.layout), &daemon.node.election);
    let (mut last_needed, mut last_expected) = (Instant::now(), Instant::now());
    loop {
        sleep(POLL_INTERVAL).await;
        let is_handing_over = *election.handing_over().borrow();
        if election.is_leader() || is_handing_over || election.role() != Role::Superseded {
            last_needed = Instant::now();
        }
        if election.has_peers() || !service.is_pod_gone() {
            last_expected = Instant::now();
        }
        if last_needed.elapsed() > LAST_CALLS + POLL_INTERVAL {
            return info!("the pod's daemon has taken over; stopping");
        } else if !service.exists() {
            return info!("the boot service was removed; stopping");
        } else if last_expected.elapsed() >= limit {
            warn!(?limit, "devplugd has no pod on this node any more; stopping");
            return remove(&service);
        }
    }
}

fn remove(service: &BootService) {
    match service.remove() {
        Ok(_) => info!(unit = service.name, "removed the boot service"),
        Err(error) => warn!(%error, "some of the boot service's files stay"),
    }
}
