//! A driver's socket in the kubelet's plugin registry. All its services are on it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use devplug_kubelet::Layout;
use devplug_sdk::text;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::Service as _;

use crate::driver::Driver;
use crate::proto::claims::dra_plugin_server::DraPluginServer;
use crate::proto::health::dra_resource_health_server::DraResourceHealthServer;
use crate::proto::registration::Verdict;
use crate::proto::registration::registration_server::RegistrationServer;
use crate::service::Service;

/// Dropping it removes the file and cuts the connections.
pub(crate) struct Socket {
    pub(crate) path: PathBuf,
    pub(crate) connections: watch::Receiver<usize>,
    pub(crate) verdicts: watch::Receiver<Verdict>,
    _server: AbortOnDropHandle<()>,
}

impl Socket {
    /// Each has a new name, since the kubelet refuses one that it knows.
    pub(crate) fn bind(driver: &Arc<Driver>) -> io::Result<Self> {
        let layout = driver.shared.kubelet.layout();
        let name = format!("{}{:08x}.sock", prefix(layout, &driver.name), fastrand::u32(..));
        let path = layout.registry_dir().join(name);
        let listener = UnixListener::bind(&path)?;
        let (counter, connections) = watch::channel(0);
        let (judged, verdicts) = watch::channel(Verdict::default());
        let service = Service { driver: Arc::clone(driver), socket: path.clone(), judged };
        let server = tokio::spawn(serve(listener, service.into(), counter));
        Ok(Self { path, connections, verdicts, _server: AbortOnDropHandle::new(server) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The kubelet sends the path as `:authority`, which h2 refuses unless an `@` makes the directories
/// pass for a user's name.
fn prefix(layout: &Layout, driver: &str) -> String {
    format!("devplugd-{}@", text::digest(&format!("{} {driver}", layout.instance)))
}

/// The sockets that other daemons of this instance have, or had, for the driver.
pub(crate) fn siblings(driver: &Driver, own: &Path) -> Vec<PathBuf> {
    let layout = driver.shared.kubelet.layout();
    let prefix = prefix(layout, &driver.name);
    let all = fs::read_dir(layout.registry_dir()).into_iter().flatten().flatten();
    let ours = all.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix));
    ours.map(|file| file.path()).filter(|path| path != own).collect()
}

async fn serve(listener: UnixListener, service: Arc<Service>, counter: watch::Sender<usize>) {
    let route = move |mut request: Request<Incoming>| {
        let service = Arc::clone(&service);
        if request.uri().path() == "/v1.DRAResourceHealth/NodeWatchResources" {
            *request.uri_mut() = Uri::from_static("/v1alpha1.DRAResourceHealth/NodeWatchResources");
        }
        match request.uri().path().split(['/', '.']).nth(1) {
            Some("pluginregistration") => RegistrationServer::from_arc(service).call(request),
            Some("v1alpha1") => DraResourceHealthServer::from_arc(service).call(request),
            _ => DraPluginServer::from_arc(service).call(request),
        }
    };
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let (server, route) = (http2::Builder::new(TokioExecutor::new()), route.clone());
                    connections.spawn(server.serve_connection(TokioIo::new(stream), service_fn(route)));
                }
                // Out of descriptors, most likely; retrying at once would spin.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        counter.send_replace(connections.len());
    }
}
