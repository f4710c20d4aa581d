//! This module is the daemon's side of the control socket.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use devplug_node::socket;
use futures_util::future::OptionFuture;
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use tracing::warn;

use super::cordoning;
use super::protocol::{
    CONNECTION_TIMEOUT, Readiness, Request, json_line, new_socket, receive, send, socket_prefix,
};
use crate::daemon::Daemon;
use crate::metrics;
use crate::settings::Settings;

const MAX_REQUEST: u64 = 64 << 10;

/// Dropping this removes the socket.
struct SocketFile {
    path: PathBuf,
    owner: u32,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Binds the socket at once, and returns the future that serves it.
pub(crate) fn serve(daemon: Arc<Daemon>) -> impl Future<Output = ()> {
    let bound = bind(&daemon.settings).inspect_err(|error| {
        warn!(dir = daemon.settings.run_dir.to_str(), %error, "cannot make the control socket; probes will fail");
    });
    async move {
        let Ok((listener, file)) = bound else { return };
        let handle = |stream: UnixStream| {
            // The socket's mode is set only after the bind, so anyone may have connected before.
            let is_owner =
                stream.peer_cred().is_ok_and(|peer| [0, file.owner].contains(&peer.uid()));
            OptionFuture::from(
                is_owner.then(|| timeout(CONNECTION_TIMEOUT, answer(stream, Arc::clone(&daemon)))),
            )
        };
        socket::accept_loop(listener, handle).await;
    }
}

fn bind(settings: &Settings) -> io::Result<(UnixListener, SocketFile)> {
    DirBuilder::new().recursive(true).mode(0o755).create(&settings.run_dir)?;
    let path = new_socket(settings, ".sock");
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    let others = socket::list(&settings.run_dir, &socket_prefix(settings))?
        .into_iter()
        .filter(|other| *other != path)
        .collect::<Vec<_>>();
    tokio::spawn(socket::remove_dead(others));
    Ok((listener, SocketFile { owner: path.metadata()?.uid(), path }))
}

async fn answer(mut stream: UnixStream, daemon: Arc<Daemon>) -> io::Result<()> {
    let (request, stream) = (receive(&mut stream, MAX_REQUEST).await?, &mut stream);
    if matches!(request, Request::Status | Request::Explain { .. } | Request::Cordon { .. }) {
        daemon.node.allocations.refresh().await;
    }
    match request {
        Request::Readiness => {
            // The liveness probe takes any answer as proof that pods can be admitted.
            daemon.front_ends.device_plugins.ping().await;
            let (readiness, serving) = (daemon.readiness(), daemon.is_leader());
            let (ready, reason) = (readiness.is_ok(), readiness.map_or_else(|why| why, Into::into));
            send(stream, &Readiness { ready, reason, serving }).await
        }
        Request::Status => report(stream, &daemon, |daemon| Ok(daemon.status(true))).await,
        Request::Explain { name, resource } => {
            let explain =
                move |daemon: &Daemon| daemon.snapshot().explain(&name, resource.as_deref());
            report(stream, &daemon, explain).await
        }
        Request::Topology => {
            report(stream, &daemon, |daemon| Ok(daemon.snapshot().topology())).await
        }
        Request::Metrics => report(stream, &daemon, |daemon| Ok(metrics::render(daemon))).await,
        Request::Cordon { target, reason } => {
            send(stream, &cordoning::cordon(&daemon, &target, reason).await).await
        }
        Request::Uncordon { target } => {
            send(stream, &cordoning::uncordon(&daemon, &target).await).await
        }
    }
}

/// Computes a report on another thread, and sends it.
async fn report<T: Serialize>(
    stream: &mut UnixStream,
    daemon: &Arc<Daemon>,
    work: impl FnOnce(&Daemon) -> Result<T, String> + Send + 'static,
) -> io::Result<()> {
    stream.write_all(daemon.report(|daemon| json_line(&work(daemon))).await??.as_bytes()).await
}
