//! This module is a stand-in for the kubelet's device manager, with the real one's behaviour and
//! bugs.
//!
//! Like kubelet 1.25 to 1.36, the stand-in deletes all sockets at its start, connects to the plugin
//! before it answers Register, never reconnects, keys registrations by name alone, accepts lists of
//! 4 MiB at most, frees devices lazily and replays old replies. Where the real kubelet would panic,
//! the stand-in fails the test. [`Faults::keyed_by_socket`] makes it one of the kubelets after 1.36.

mod authority;
mod pod_resources;
mod pods;
mod registration;
mod state;

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::proto::device_plugin_client::DevicePluginClient;
use crate::proto::registration_server::RegistrationServer;
use devplug_node::proto::pod_resources::pod_resources_lister_server::PodResourcesListerServer;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::UnixListener;
use tokio::runtime::Runtime;
use tokio_util::either::Either;
use tonic::codegen::{Service, http};
use tonic::transport::Channel;

pub use pods::Admitted;
use state::{Client, State};
pub use state::{Faults, Seen, Totals};

/// A connection to a plugin.
pub type Plugin = DevicePluginClient<Channel>;

/// The stand-in kubelet. Its methods block.
#[derive(Debug)]
pub struct Kubelet {
    root: PathBuf,
    shared: Shared,
    /// The runtime of a started kubelet. Dropping it cuts every connection at once, as the exit of
    /// a process does.
    runtime: Option<Runtime>,
}

#[derive(Debug, Clone)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Kubelet {
    /// Returns a stopped kubelet whose plugin directory is `root/device-plugins`.
    pub fn new(root: &Path) -> Self {
        let state = State { plugin_dir: root.join("device-plugins"), ..State::default() };
        Self { root: root.to_owned(), shared: Shared(Arc::new(Mutex::new(state))), runtime: None }
    }

    /// Cleans the plugin directory and listens. The kubelet remembers only its pods' allocations
    /// from an earlier run.
    pub fn start(&mut self) {
        assert!(self.runtime.is_none(), "the kubelet runs already");
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let mut state = self.shared.lock();
        fs::create_dir_all(&state.plugin_dir).unwrap();
        for entry in fs::read_dir(&state.plugin_dir).unwrap().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_socket()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        state.resources.clear();
        if !state.faults.no_pod_resources {
            let lister =
                PodResourcesListerServer::new(pod_resources::Lister::new(self.shared.clone()));
            serve(&runtime, &self.root.join("pod-resources/kubelet.sock"), lister, false);
        }
        // The real kubelet reads its checkpoint at this point, which a lease can delay.
        let checkpoint = devplug_node::checkpoint::path(&state.plugin_dir);
        drop(state);
        let _ = fs::read(checkpoint);
        let mut state = self.shared.lock();
        let registrar = RegistrationServer::new(registration::Registrar(self.shared.clone()));
        (state.started, state.listed) = (Some(std::time::Instant::now()), None);
        let any_authority = state.faults.any_authority;
        serve(&runtime, &state.plugin_dir.join("kubelet.sock"), registrar, any_authority);
        self.runtime = Some(runtime);
    }

    /// Stops the kubelet at once, and leaves its sockets behind.
    pub fn stop(&mut self) {
        self.runtime = None;
        self.shared.lock().resources.clear();
    }

    /// Stops the kubelet and starts it again.
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// Changes the ways in which the kubelet misbehaves.
    pub fn faults(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.shared.lock().faults);
    }

    /// Ends a resource's stream and connection while the kubelet and the plugin keep running.
    pub fn drop_stream(&self, resource: &str) {
        self.shared.lock().resources[resource]
            .clients
            .last()
            .inspect(|client| client.hang_up.cancel());
    }

    /// Ends a resource's stream and opens another at once, before any teardown.
    pub fn reopen_stream(&self, resource: &str) {
        self.shared.lock().resources[resource]
            .clients
            .last()
            .inspect(|client| client.reopen.notify_one());
    }

    /// Marks a resource stopped and leaves its stream open, as when another plugin has come and
    /// gone.
    pub fn forget(&self, resource: &str) {
        self.shared.lock().resource(resource).stop();
    }

    /// Returns whether calls reach the resource's plugin, which an open stream does not prove.
    pub fn reaches(&self, resource: &str) -> bool {
        self.call(resource, async |plugin| {
            plugin.get_device_plugin_options(crate::proto::Empty {}).await
        })
        .is_ok()
    }

    /// Returns the resource and the ID of each device that a pod holds.
    pub fn held(&self) -> Vec<(String, String)> {
        let state = self.shared.lock();
        state
            .allocations
            .iter()
            .flat_map(|a| a.ids.iter().map(|id| (a.resource.clone(), id.clone())))
            .collect()
    }

    /// Opens another stream to the resource's plugin, as has been proposed for the real kubelet.
    pub fn redial(&self, resource: &str) {
        let endpoint = self.seen(resource).endpoint;
        self.block_on(registration::connect(self.shared.clone(), resource.to_owned(), endpoint))
            .unwrap();
    }

    /// Returns what the kubelet has seen of a resource since the kubelet started.
    pub fn seen(&self, resource: &str) -> Seen {
        self.shared.lock().resources.get(resource).map(|r| r.seen.clone()).unwrap_or_default()
    }

    /// Returns the totals over all resources.
    pub fn totals(&self) -> Totals {
        let state = self.shared.lock();
        let seen = state.resources.values().map(|resource| &resource.seen);
        let devices = seen.clone().flat_map(|seen| seen.devices.values());
        Totals {
            started: state.started.unwrap(),
            listed: state.listed,
            lists: seen.map(|seen| seen.lists).sum(),
            healthy: devices.filter(|device| device.health == "Healthy").count(),
        }
    }

    /// Returns the resource names that have registered since the kubelet started.
    pub fn resources(&self) -> Vec<String> {
        self.shared.lock().resources.keys().cloned().collect()
    }

    /// Waits until the resource has a stream whose list is `expected`, in the form of
    /// [`Seen::summary`].
    #[track_caller]
    pub fn expect(&self, resource: &str, expected: &str) {
        crate::eventually_eq(Some(expected.to_owned()), || {
            let seen = self.seen(resource);
            (seen.streams > 0 && seen.listed).then(|| seen.summary())
        });
    }

    /// Makes any call to the resource's plugin.
    pub fn call<T>(
        &self,
        resource: &str,
        call: impl AsyncFnOnce(&mut Plugin) -> tonic::Result<tonic::Response<T>>,
    ) -> tonic::Result<T> {
        let active = self.shared.lock().resources.get(resource).and_then(|r| r.active.clone());
        let Client { mut plugin, hang_up, .. } =
            active.ok_or_else(|| tonic::Status::unavailable("endpoint has been stopped"))?;
        let call = hang_up.run_until_cancelled(call(&mut plugin));
        // The real kubelet would wait for ever.
        self.block_on(async { tokio::time::timeout(*crate::TIMEOUT, call).await })
            .expect("the plugin blocks admission")
            .unwrap_or_else(|| Err(tonic::Status::cancelled("the client connection is closing")))
            .map(tonic::Response::into_inner)
    }

    /// Takes the description of each time that the real kubelet would have panicked. Any that are
    /// not taken fail the test.
    pub fn take_panics(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().panics)
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("the kubelet is stopped").block_on(future)
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        let panics = self.take_panics();
        assert!(
            panics.is_empty() || std::thread::panicking(),
            "the real kubelet would have panicked: {panics:?}"
        );
    }
}

fn serve<S>(runtime: &Runtime, socket: &Path, service: S, any_authority: bool)
where
    S: Service<
            http::Request<hyper::body::Incoming>,
            Response = http::Response<tonic::body::Body>,
            Error = Infallible,
        >,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    let _context = runtime.enter();
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let _ = fs::remove_file(socket);
    let listener = UnixListener::bind(socket).unwrap();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            let stream = match any_authority {
                true => Either::Left(authority::rewrite_headers(stream)),
                false => Either::Right(stream),
            };
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    });
}
