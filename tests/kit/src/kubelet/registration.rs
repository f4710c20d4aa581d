//! This module answers Register, connects back to the plugin and reads its ListAndWatch stream.

use std::sync::Arc;

use crate::proto::registration_server::Registration;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::state::Client;
use super::{Plugin, Shared};
use crate::proto::{Empty, RegisterRequest};

const LATE: std::time::Duration = std::time::Duration::from_millis(10);

pub(super) struct Registrar(pub(super) Shared);

#[tonic::async_trait]
impl Registration for Registrar {
    async fn register(&self, request: Request<RegisterRequest>) -> tonic::Result<Response<Empty>> {
        let RegisterRequest { version, endpoint, resource, .. } = request.into_inner();
        let spend = |count: &mut u32| count.checked_sub(1).map(|left| *count = left).is_some();
        if spend(&mut self.0.lock().faults.ignore) {
            return std::future::pending().await;
        } else if spend(&mut self.0.lock().faults.refuse) {
            return Err(Status::unknown("refused on purpose"));
        } else if version != "v1beta1" {
            return Err(Status::unknown(format!("unsupported version {version}")));
        } else if !resource.contains('/')
            || resource.contains("kubernetes.io/")
            || resource.starts_with("requests.")
        {
            return Err(Status::unknown(format!("invalid resource name {resource}")));
        }
        if spend(&mut self.0.lock().faults.dial_late) {
            let late = connect(self.0.clone(), resource, endpoint);
            tokio::spawn(async {
                tokio::time::sleep(LATE).await;
                late.await
            });
            return Err(Status::deadline_exceeded("late on purpose"));
        }
        let before_dial = self.0.lock().faults.before_dial;
        if !before_dial.is_zero() {
            tokio::time::sleep(before_dial).await;
        }
        let lose_reply = spend(&mut self.0.lock().faults.lose_reply);
        let withhold_reply = spend(&mut self.0.lock().faults.withhold_reply);
        // The kubelet connects on a separate task, because the attempt outlives a caller that gives
        // up.
        tokio::spawn(connect(self.0.clone(), resource, endpoint))
            .await
            .map_err(|_| Status::cancelled("stopping"))??;
        if withhold_reply {
            std::future::pending().await
        } else if lose_reply {
            Err(Status::unavailable("reply lost on purpose"))
        } else {
            Ok(Response::new(Empty {}))
        }
    }
}

pub(super) async fn connect(shared: Shared, name: String, endpoint: String) -> tonic::Result<()> {
    let socket = shared.lock().plugin_dir.join(&endpoint);
    let dial = async {
        let mut plugin =
            Plugin::new(devplug_node::socket::dial(&socket).await.map_err(Status::unknown)?);
        let options = plugin.get_device_plugin_options(Empty {}).await?.into_inner();
        Ok::<(Plugin, bool), Status>((plugin, options.pre_start))
    };
    let mut dialled = dial.await;

    let mut state = shared.lock();
    let by_socket = state.faults.keyed_by_socket;
    let resource = state.resource(&name);
    if by_socket && resource.connected.iter().any(|client| client.endpoint == endpoint) {
        dialled = Err(Status::unknown(format!("device plugin already connected: {endpoint}")));
    }
    // Even a failed attempt erases the record of a live client, whose connection stays open.
    let erased =
        resource.clients.extract_if(.., |client| !by_socket || client.endpoint == endpoint);
    resource.erased.extend(erased);
    resource.seen.failed_registrations += usize::from(dialled.is_err());
    let ((plugin, pre_start), hang_up) = (dialled?, CancellationToken::new());
    let reopen = Arc::new(Notify::new());
    let client = Client {
        endpoint: endpoint.clone(),
        plugin: plugin.clone(),
        pre_start,
        hang_up: hang_up.clone(),
        reopen: Arc::clone(&reopen),
    };
    resource.activate(client.clone());
    resource.seen.registrations += 1;
    resource.seen.streams += 1;
    resource.seen.listed = false;
    resource.connected.extend(by_socket.then(|| client.clone()));
    resource.clients.push(client);
    let shared = shared.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = reopen.notified() => {}
                _ = hang_up.run_until_cancelled(receive(&shared, &name, plugin.clone())) => break,
            }
        }
        drop(plugin);
        tear_down(&shared, &name, &endpoint).await;
    });
    Ok(())
}

/// Reads the plugin's lists. tonic's default limit for a message, 4 MiB, is also the kubelet's.
async fn receive(shared: &Shared, name: &str, mut plugin: Plugin) -> tonic::Result<()> {
    let mut lists = plugin.list_and_watch(Empty {}).await?.into_inner();
    while let Some(list) = lists.message().await? {
        shared.lock().take_list(name, list.devices);
    }
    Ok(())
}

async fn tear_down(shared: &Shared, name: &str, endpoint: &str) {
    let (by_socket, delay) = {
        let mut state = shared.lock();
        let (by_socket, delay) = (state.faults.keyed_by_socket, state.faults.teardown);
        let resource = state.resource(name);
        resource.seen.streams -= 1;
        // A kubelet that keys by name alone hangs up on the newest client, whichever stream ended.
        let Some(index) =
            resource.clients.iter().position(|c| !by_socket || c.endpoint == endpoint)
        else {
            return;
        };
        let gone = resource.clients.remove(index);
        gone.hang_up.cancel();
        resource.active.take_if(|client| client.endpoint == gone.endpoint);
        resource.connected.retain(|client| client.endpoint != gone.endpoint);
        // The real kubelet picks any that is left. The oldest is the one least likely to be right.
        if let Some(client) = resource.connected.first().cloned() {
            return resource.activate(client);
        }
        (by_socket, delay)
    };
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let mut state = shared.lock();
    let resource = state.resource(name);
    if !by_socket || resource.connected.is_empty() {
        resource.stop();
    }
}
