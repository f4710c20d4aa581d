//! The socket of one registration attempt, and the connections to it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use crate::proto::plugin::device_plugin_server::DevicePluginServer;
use crate::service::{Served, Service, Streams};

/// How long the kubelet gets to hang up after its stream has ended.
const HANG_UP: Duration = Duration::from_millis(500);
/// A choice names every free ID, and may name some twice.
const MAX_REQUEST: usize = 2 * devplug_inventory::MAX_LIST_BYTES;

/// Serves a resource. Dropping it removes the socket and cuts the connections.
#[derive(Debug)]
pub(crate) struct Endpoint {
    path: PathBuf,
    pub(crate) streams: watch::Receiver<Streams>,
    closing: CancellationToken,
    server: AbortOnDropHandle<()>,
}

impl Endpoint {
    /// Each attempt has a new name: newer kubelets refuse a path that they believe connected.
    pub(crate) fn bind(served: &Arc<Served>) -> io::Result<Self> {
        let name =
            format!("{}{:08x}.sock", served.layout.socket_prefix(&served.name), fastrand::u32(..));
        let path = served.layout.plugin_dir.join(name);
        let listener = UnixListener::bind(&path)?;
        let (counter, streams) = watch::channel(Streams::default());
        let closing = CancellationToken::new();
        let service =
            Service { served: Arc::clone(served), streams: counter, closing: closing.clone() };
        let server = AbortOnDropHandle::new(tokio::spawn(serve(listener, service)));
        Ok(Self { path, streams, closing, server })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Ends the streams and waits for the kubelet to hang up.
    pub(crate) async fn close(mut self) {
        self.closing.cancel();
        let _ = timeout(HANG_UP, &mut self.server).await;
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// tonic's own server detaches its connections, so that nothing could cut them.
async fn serve(listener: UnixListener, service: Service) {
    let closing = service.closing.clone();
    let service = DevicePluginServer::new(service).max_decoding_message_size(MAX_REQUEST);
    let mut connections = JoinSet::new();
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _)) => {
                let service = TowerToHyperService::new(service.clone());
                let server = http2::Builder::new(TokioExecutor::new());
                connections.spawn(server.serve_connection(TokioIo::new(stream), service));
            }
            Err(error) => {
                // Out of descriptors, most likely; retrying at once would spin.
                debug!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
    while connections.join_next().await.is_some() {}
}

/// Removes the sockets that a crashed daemon left for this resource.
pub(crate) async fn remove_stale_sockets(served: &Served) {
    let prefix = served.layout.socket_prefix(&served.name);
    let entries = fs::read_dir(&served.layout.plugin_dir).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    for path in ours.map(|entry| entry.path()).collect::<Vec<_>>() {
        if UnixStream::connect(&path)
            .await
            .is_err_and(|e| e.kind() == io::ErrorKind::ConnectionRefused)
        {
            let _ = fs::remove_file(path);
        }
    }
}
