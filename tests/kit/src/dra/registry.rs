//! This module imitates the kubelet's plugin watcher and its calls to DRA drivers.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use devplug_dra::proto::claims::{
    Claim, Device, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest,
    dra_plugin_client::DraPluginClient,
};
use devplug_dra::proto::health::{self, dra_resource_health_client::DraResourceHealthClient};
use devplug_dra::proto::registration::{self, registration_client::RegistrationClient};
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::{TIMEOUT, eventually};

/// The devices of a prepared claim, or the driver's error.
pub type Prepared = Result<Vec<Device>, String>;

/// A stand-in plugin watcher. Dropping it cuts its connections, as the exit of a kubelet does.
pub struct Registry {
    runtime: Runtime,
    /// The registered plugins, oldest first.
    plugins: Arc<Mutex<Vec<Plugin>>>,
}

struct Plugin {
    socket: PathBuf,
    driver: String,
    channel: Channel,
}

async fn register(socket: PathBuf) -> Option<Plugin> {
    let channel = devplug_node::socket::dial(&socket).await.ok()?;
    let mut client = RegistrationClient::new(channel.clone());
    let info = client.get_info(registration::InfoRequest {}).await.ok()?.into_inner();
    let accepted = info.kind == "DRAPlugin" && info.services.contains(&"v1.DRAPlugin".to_owned());
    let status = registration::RegistrationStatus { accepted, error: String::new() };
    client.notify_registration_status(status).await.ok()?;
    accepted.then_some(Plugin { socket, driver: info.name, channel })
}

fn claims(name: &str) -> Vec<Claim> {
    vec![Claim { namespace: "default".into(), uid: format!("uid-{name}"), name: name.into() }]
}

impl Registry {
    /// Registers each socket that appears in `root/plugins_registry`.
    pub fn start(root: &Path) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let (dir, plugins) = (root.join("plugins_registry"), Arc::<Mutex<Vec<Plugin>>>::default());
        fs::create_dir_all(&dir).unwrap();
        let known = Arc::clone(&plugins);
        runtime.spawn(async move {
            loop {
                for socket in
                    fs::read_dir(&dir).into_iter().flatten().flatten().map(|file| file.path())
                {
                    if known.lock().unwrap().iter().all(|plugin| plugin.socket != socket) {
                        let plugin = register(socket).await;
                        known.lock().unwrap().extend(plugin);
                    }
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Self { runtime, plugins }
    }

    /// Returns the driver name of each registered socket, oldest first. Calls go to the oldest.
    pub fn drivers(&self) -> Vec<String> {
        self.plugins().iter().map(|plugin| plugin.driver.clone()).collect()
    }

    /// Makes the calls go to a socket of this driver, once one is registered.
    pub fn choose_driver(&self, driver: &str) {
        eventually(driver, || {
            let mut plugins = self.plugins();
            plugins.sort_by_key(|plugin| plugin.driver != driver);
            plugins.first().filter(|plugin| plugin.driver == driver).map(drop).ok_or(())
        });
    }

    /// Prepares a claim of [`ApiServer::put_claim`](super::ApiServer::put_claim).
    pub fn prepare(&self, name: &str) -> Prepared {
        let mut client = DraPluginClient::new(self.channel());
        let request = NodePrepareResourcesRequest { claims: claims(name) };
        let mut reply = self.call(client.node_prepare_resources(request))?.claims;
        let one = reply.remove(&format!("uid-{name}")).unwrap();
        if one.error.is_empty() { Ok(one.devices) } else { Err(one.error) }
    }

    /// Unprepares the claim of this name.
    pub fn unprepare(&self, name: &str) -> Result<(), String> {
        let mut client = DraPluginClient::new(self.channel());
        let request = NodeUnprepareResourcesRequest { claims: claims(name) };
        let mut reply = self.call(client.node_unprepare_resources(request))?.claims;
        let one = reply.remove(&format!("uid-{name}")).unwrap();
        if one.error.is_empty() { Ok(()) } else { Err(one.error) }
    }

    /// Opens the health stream. Each call of the returned closure waits for the next list, and
    /// returns each device's reason, which is empty for a healthy device.
    pub fn health(&self) -> impl FnMut() -> Vec<String> {
        let mut client = DraResourceHealthClient::new(self.channel());
        let mut stream =
            self.call(client.node_watch_resources(health::NodeWatchResourcesRequest {})).unwrap();
        move || {
            let list = self.call(async { stream.message().await.map(tonic::Response::new) });
            let reason = |report: health::DeviceHealth| {
                assert_eq!(
                    report.health() == health::HealthStatus::Healthy,
                    report.reason.is_empty()
                );
                report.reason
            };
            list.unwrap().unwrap().devices.into_iter().map(reason).collect()
        }
    }

    fn plugins(&self) -> MutexGuard<'_, Vec<Plugin>> {
        let mut plugins = self.plugins.lock().unwrap();
        plugins.retain(|plugin| plugin.socket.exists());
        plugins
    }

    fn channel(&self) -> Channel {
        let first = || self.plugins().first().map(|plugin| plugin.channel.clone());
        eventually("a registered driver", || first().ok_or(()))
    }

    fn call<T>(
        &self,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> Result<T, String> {
        let reply = self.runtime.block_on(async { tokio::time::timeout(*TIMEOUT, call).await });
        reply
            .expect("no answer")
            .map(tonic::Response::into_inner)
            .map_err(|error| error.to_string())
    }
}
