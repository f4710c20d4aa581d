//! This module keeps a driver registered.
//!
//! The kubelet finds a socket by itself, also after a restart, but it does not retry everything
//! that fails. So a socket that the kubelet ignores is replaced by a new one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use devplug_node::socket::{GrpcServer, remove_dead};
use devplug_node::{Backoff, RegistrationState, watch_sockets};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::driver::Driver;
use crate::proto::registration::RegistrationStatus;
use crate::socket;

/// The kubelet gets this long to find a socket. It looks for new ones each second.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The kubelet closes an idle connection now and then, and opens another within this time.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(1);
const BIND_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn keep_registered(driver: &Arc<Driver>) -> Infallible {
    let dir = driver.context.node.layout.registry_dir();
    let mut socket_events = watch_sockets(dir.clone());
    let mut backoff = Backoff::exact(FIRST_TIMEOUT, LONGEST_TIMEOUT);
    loop {
        let (server, statuses) = match socket::bind(driver) {
            Ok(bound) => bound,
            Err(error) => {
                set_obstacle(driver, format!("cannot make a socket in {}: {error}", dir.display()));
                sleep(BIND_RETRY_INTERVAL).await;
                continue;
            }
        };
        remove_dead(driver.peer_sockets(server.path())).await;
        tokio::select! {
            () = track_registration(driver, &server, statuses, &mut backoff) => {}
            _ = socket_events.wait_for(|_| !server.path().exists()) => set_dropped(driver, "our socket was deleted"),
        }
    }
}

/// Keeps the state of the registration up to date, and returns when the socket should be replaced.
async fn track_registration(
    driver: &Driver,
    server: &GrpcServer,
    mut statuses: watch::Receiver<RegistrationStatus>,
    backoff: &mut Backoff,
) {
    while timeout(backoff.current(), statuses.changed()).await.is_ok() {
        let status = statuses.borrow_and_update().clone();
        if !status.accepted {
            set_obstacle(driver, format!("the kubelet refuses the driver: {}", status.error));
            return sleep(backoff.next_delay() / 5).await;
        }
        backoff.reset();
        info!(driver = &*driver.name, "registered with the kubelet");
        driver.registration.send_modify(RegistrationState::set_registered);
        let mut connections = server.connections();
        while connections.wait_for(|count| count.open == 0).await.is_ok()
            && timeout(REDIAL_TIMEOUT, connections.wait_for(|count| count.open > 0)).await.is_ok()
        {
        }
        statuses.mark_unchanged();
        set_dropped(driver, "the kubelet hung up");
    }
    let dir = driver.context.node.layout.registry_dir();
    set_obstacle(driver, format!("no kubelet has found our socket in {}", dir.display()));
    backoff.next_delay();
}

fn set_dropped(driver: &Driver, cause: &str) {
    if driver.registration.borrow().is_registered {
        info!(driver = &*driver.name, cause, "the registration ended");
        driver.registration.send_modify(|state| state.set_dropped(cause));
    }
}

fn set_obstacle(driver: &Driver, reason: String) {
    if driver.registration.borrow().obstacle.as_ref() != Some(&reason) {
        warn!(driver = &*driver.name, reason, "cannot register with the kubelet");
        driver.registration.send_modify(|state| state.obstacle = Some(reason));
    }
}
