//! Keeps a driver registered. The kubelet finds a socket by itself, also after its restart, but does
//! not retry all that fails. So a socket that it leaves alone is replaced.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use devplug_kubelet::{remove_dead_sockets, watch_sockets};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::driver::Driver;
use crate::socket::{self, Socket};

/// The kubelet looks for new sockets each second.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(60);
/// It closes an idle connection now and then, and opens another at once.
const REDIAL: Duration = Duration::from_secs(1);

pub(crate) async fn keep(driver: &Arc<Driver>) -> Infallible {
    let dir = driver.shared.kubelet.layout().registry_dir();
    let mut ticks = watch_sockets(dir.clone());
    let mut patience = PATIENCE;
    loop {
        let mut socket = match Socket::bind(driver) {
            Ok(socket) => socket,
            Err(error) => {
                driver.obstruct(format!("cannot make a socket in {}: {error}", dir.display()));
                sleep(REDIAL).await;
                continue;
            }
        };
        remove_dead_sockets(socket::siblings(driver, &socket.path)).await;
        let path = socket.path.clone();
        tokio::select! {
            () = follow(driver, &mut socket, &mut patience) => {}
            _ = ticks.wait_for(|_| !path.exists()) => driver.lose("our socket was deleted"),
        }
    }
}

/// Returns when the socket is of no more use.
async fn follow(driver: &Driver, socket: &mut Socket, patience: &mut Duration) {
    while timeout(*patience, socket.verdicts.changed()).await.is_ok() {
        let verdict = socket.verdicts.borrow_and_update().clone();
        if !verdict.accepted {
            driver.obstruct(format!("the kubelet refuses the driver: {}", verdict.error));
            sleep(*patience / 5).await;
            *patience = LONGEST_PATIENCE.min(*patience * 2);
            return;
        }
        *patience = PATIENCE;
        driver.register();
        let connections = &mut socket.connections;
        while connections.wait_for(|count| *count == 0).await.is_ok()
            && timeout(REDIAL, connections.wait_for(|count| *count > 0)).await.is_ok()
        {}
        socket.verdicts.mark_unchanged();
        driver.lose("the kubelet hung up");
    }
    let dir = driver.shared.kubelet.layout().registry_dir();
    driver.obstruct(format!("no kubelet has found our socket in {}", dir.display()));
    *patience = LONGEST_PATIENCE.min(*patience * 2);
}

impl Driver {
    fn register(&self) {
        info!(driver = &*self.name, "registered with the kubelet");
        self.state.send_modify(|state| {
            let link = &mut state.link;
            (link.is_registered, link.since, link.obstacle) = (true, Instant::now(), None);
        });
    }

    fn lose(&self, cause: &str) {
        self.state.send_modify(|state| {
            let link = &mut state.link;
            if std::mem::take(&mut link.is_registered) {
                info!(driver = &*self.name, cause, "the registration ended");
                (link.since, link.drops) = (Instant::now(), link.drops + 1);
                link.last_drop = Some((cause.to_owned(), link.since));
            }
        });
    }

    fn obstruct(&self, reason: String) {
        if self.state.borrow().link.obstacle.as_ref() != Some(&reason) {
            warn!(driver = &*self.name, reason, "cannot register with the kubelet");
            self.state.send_modify(|state| state.link.obstacle = Some(reason));
        }
    }
}
