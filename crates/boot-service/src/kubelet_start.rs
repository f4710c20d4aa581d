//! This module gives the daemon time to register before a starting kubelet admits its pods.
//!
//! The kubelet reads its checkpoint, and then opens its socket for plugins. Meanwhile its sync loop
//! checks at growing intervals whether the start is complete, and then admits every pod at once. On
//! a slow node, a plugin loses that race however early it runs. So a lease on the checkpoint keeps
//! the kubelet until just after one of the later checks, which leaves most of an interval.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::socket::is_listening;
use devplug_node::{FileId, Layout, NodeContext, checkpoint, watch_sockets};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use crate::lease::Lease;

/// The sync loop's interval starts at the first of these, and doubles up to the second.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// The daemon gets this long to register, unless the checks seem to lag by more than that.
const MARGIN: Duration = Duration::from_millis(2500);
/// The sync loop's checks are taken to lag behind their schedule by a time within these bounds. The
/// upper one leaves a second on a node whose checks turn out to be on time.
const SHORTEST_LAG: Duration = Duration::from_millis(500);
const LONGEST_LAG: Duration = Duration::from_secs(4);
/// Whoever opens the checkpoint is a starting kubelet only if the PodResources socket is new, or
/// becomes so within this time.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Takes the lease now if no kubelet runs. The future then delays each start of the kubelet, until
/// one has admitted a pod with a device.
pub async fn delay_kubelet(node: &NodeContext) -> impl Future<Output = ()> + use<> {
    let (layout, holds) = (Arc::clone(&node.layout), node.allocations.holds());
    let is_needed = move || {
        let holds = holds.borrow();
        let mut granted = holds.iter().filter(|held| held.0.via.driver().is_none()).peekable();
        granted.peek().is_some() && !granted.any(|held| holds.is_admitted(held))
    };
    let mut next = if is_needed() { take_lease(&layout).await } else { Ok(None) };
    async move {
        while is_needed() {
            match next {
                Ok(Some(lease)) => delay_once(&layout, lease).await,
                Ok(None) => {}
                // Another process has the file open just now.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => {
                    return warn!(%error, "cannot lease the kubelet's checkpoint; on a slow node, it may admit pods before their devices are registered");
                }
            }
            sleep(POLL_INTERVAL).await;
            next = take_lease(&layout).await;
        }
    }
}

/// Returns the lease with the PodResources socket of an earlier run, or `None` if a kubelet runs.
async fn take_lease(layout: &Layout) -> io::Result<Option<(Lease, Option<FileId>)>> {
    let socket = layout.pod_resources_socket();
    if is_listening(&socket).await || is_listening(&layout.kubelet_socket()).await {
        return Ok(None);
    }
    Ok(Some((Lease::take(&checkpoint::path(&layout.plugin_dir))?, FileId::of(&socket))))
}

async fn delay_once(layout: &Layout, (mut lease, mut known): (Lease, Option<FileId>)) {
    // The kubelet makes this socket at about the time at which its sync loop begins.
    let socket = layout.pod_resources_socket();
    let mut events = watch_sockets(socket.with_file_name(""));
    let mut next_start = async || {
        events
            .wait_for(|_| FileId::of(&socket).is_some_and(|now| Some(now) != known))
            .await
            .ok()?;
        known = FileId::of(&socket);
        Some(Instant::now())
    };
    let mut began: Option<Instant> = None;
    loop {
        tokio::select! {
            biased;
            Some(now) = next_start() => began = Some(now),
            () = lease.until_opened() => break,
        }
    }
    if began.is_none() {
        began = timeout(SOCKET_TIMEOUT, next_start()).await.ok().flatten();
    }
    let Some(began) = began else { return };
    let (opened, release) = (began.elapsed(), release_time(began.elapsed()));
    info!(delay = ?release - opened, "delaying the kubelet, so that devices register before it admits pods");
    sleep_until(began + release).await;
}

/// Returns when to let go of a kubelet that `opened` the checkpoint. Both times count from the start
/// of its sync loop. On a node that lacks CPU time, the checks lag by up to half of what the kubelet
/// has taken so far.
fn release_time(opened: Duration) -> Duration {
    let lag = (opened / 2).clamp(SHORTEST_LAG, LONGEST_LAG);
    let (mut check, mut interval) = (Duration::ZERO, FIRST_INTERVAL);
    while check + lag < opened || interval < LONGEST_INTERVAL.min(lag + MARGIN) {
        (check, interval) = (check + interval, LONGEST_INTERVAL.min(2 * interval));
    }
    check + lag
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kubelet checks after 3.1, 6.3, 11.3 and 16.3 s.
    #[test]
    fn the_kubelet_is_let_go_just_after_a_check() {
        for (opened, release) in
            [(0, 3600), (1400, 3800), (2000, 7300), (5000, 8800), (8900, 10_300), (10_400, 15_300)]
        {
            assert_eq!(release_time(Duration::from_millis(opened)).as_millis(), release);
        }
    }
}
