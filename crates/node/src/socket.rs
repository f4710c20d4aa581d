//! This module accepts connections for every server of the daemon, and dials the kubelet's sockets.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;
use tokio_util::net::Listener;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::{Channel, Endpoint};
use tracing::debug;

/// An `accept` most likely fails for lack of file descriptors, and retrying at once would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

/// Runs `handle` for each connection, on a task of its own. Dropping the future cuts all
/// connections.
pub async fn accept_loop<L: Listener, F: Future<Output: Send> + Send + 'static>(
    mut listener: L,
    mut handle: impl FnMut(L::Io) -> F,
) -> Infallible {
    let mut connections: JoinSet<F::Output> = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = std::future::poll_fn(|context| listener.poll_accept(context)) => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(handle(stream));
                    // A flood of connections must not keep this one from reading its request.
                    yield_now().await;
                }
                Err(error) => {
                    debug!(%error, "cannot accept a connection");
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                }
            }
        }
    }
}

/// The number of connections or streams on a socket.
#[derive(Debug, Clone, Copy, Default)]
pub struct OpenCount {
    /// The number that were ever opened.
    pub total: usize,
    /// The number that are open at present.
    pub open: usize,
}

/// This guard counts one connection or stream as open until it is dropped.
#[derive(Debug)]
pub struct OpenGuard(watch::Sender<OpenCount>);

impl OpenGuard {
    /// Adds one to `count`.
    pub fn new(count: &watch::Sender<OpenCount>) -> Self {
        count.send_modify(|count| (count.total, count.open) = (count.total + 1, count.open + 1));
        Self(count.clone())
    }
}

impl Drop for OpenGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| count.open -= 1);
    }
}

/// A gRPC server on a Unix socket. Dropping it removes the socket and cuts the connections, which
/// tonic's own server cannot do because it detaches them.
#[derive(Debug)]
pub struct GrpcServer {
    path: PathBuf,
    connections: watch::Sender<OpenCount>,
    _task: AbortOnDropHandle<Infallible>,
}

impl GrpcServer {
    /// Returns a path in `dir` that no earlier socket has had. The kubelet refuses a path that it
    /// has on record as connected.
    pub fn new_path(dir: &Path, prefix: &str) -> PathBuf {
        dir.join(format!("{prefix}{:08x}.sock", fastrand::u32(..)))
    }

    /// Serves `service` at `path`, on the current runtime.
    pub fn bind<S>(path: PathBuf, service: S) -> io::Result<Self>
    where
        S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
    {
        let (listener, connections) = (UnixListener::bind(&path)?, watch::Sender::default());
        let count = connections.clone();
        let task = tokio::spawn(accept_loop(listener, move |stream| {
            let (open, service) =
                (OpenGuard::new(&count), TowerToHyperService::new(service.clone()));
            async move {
                let (_open, server) = (open, http2::Builder::new(TokioExecutor::new()));
                server.serve_connection(TokioIo::new(stream), service).await
            }
        }));
        Ok(Self { path, connections, _task: AbortOnDropHandle::new(task) })
    }

    /// Returns the path of the socket.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Subscribes to the number of connections.
    pub fn connections(&self) -> watch::Receiver<OpenCount> {
        self.connections.subscribe()
    }

    /// Removes the socket, and keeps the connections.
    pub fn unlink(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for GrpcServer {
    fn drop(&mut self) {
        self.unlink();
    }
}

/// Connects to a gRPC server on a Unix socket. The error is the root cause.
pub async fn dial(socket: &Path) -> Result<Channel, String> {
    let connect =
        async { Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await };
    connect.await.map_err(|error| anyhow::Error::new(error).root_cause().to_string())
}

/// Returns whether a process listens on `socket`.
pub async fn is_listening(socket: &Path) -> bool {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    !UnixStream::connect(socket)
        .await
        .is_err_and(|error| matches!(error.kind(), ConnectionRefused | NotFound))
}

/// Returns those of `sockets` on which a process listens.
pub async fn listening(sockets: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut live = Vec::new();
    for path in sockets {
        live.extend(is_listening(&path).await.then_some(path));
    }
    live
}

/// Returns the sockets in `dir` whose names start with `prefix`, in the order of their names.
pub fn list(dir: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |name: &str| name.starts_with(prefix) && name.ends_with(".sock");
    let files = fs::read_dir(dir)?.flatten();
    let wanted = files.filter(|file| is_wanted(&file.file_name().to_string_lossy()));
    let mut paths = Vec::from_iter(wanted.map(|file| file.path()));
    paths.sort();
    Ok(paths)
}

/// Removes those of `sockets` on which no process listens.
pub async fn remove_dead(sockets: Vec<PathBuf>) {
    for path in sockets {
        if !is_listening(&path).await {
            let _ = fs::remove_file(path);
        }
    }
}
