//! This module makes one attempt to register a resource.

use std::sync::Arc;
use std::time::Duration;

use devplug_node::FileId;
use devplug_node::socket::dial;
use devplug_sdk::ResourceName;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;

use crate::endpoint::Endpoint;
use crate::plugin::PluginState;
use crate::proto::registration_client::RegistrationClient;
use crate::proto::{DevicePluginOptions, RegisterRequest};
use crate::service::Service;

/// An attempt may take this long. A working kubelet takes milliseconds.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(5);
/// An attempt beside a bridge may take this long. The bridge serves meanwhile, and a kubelet that
/// has just started would stop the resource if it found an abandoned attempt later.
pub(crate) const TIMEOUT_WITH_BRIDGE: Duration = Duration::from_secs(15);
/// After Register fails, the kubelet's stream may still be on its way for this long.
const LATE_STREAM: Duration = Duration::from_millis(250);

/// The reason why an attempt failed, by phase.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RegisterError {
    #[error("cannot connect: {0}")]
    Dial(String),
    #[error("cannot make a socket in the plugin directory: {0}")]
    Bind(String),
    #[error("Register failed: {0}")]
    Register(String),
    #[error("the kubelet hung up before it opened a stream")]
    HungUp,
    #[error("the kubelet opened no stream within {0:?}")]
    Timeout(Duration),
    #[error("the kubelet restarted during the attempt")]
    Restarted,
}

/// Returns `Ok` when the kubelet's stream arrives, whatever Register answers. The socket stays in
/// `endpoint` after a failure too, for a stream that comes later still.
pub(crate) async fn attempt(
    plugin: &Arc<PluginState>,
    kubelet: Option<FileId>,
    endpoint: &mut Option<Endpoint>,
    limit: Duration,
) -> Result<(), RegisterError> {
    timeout(limit, register(plugin, kubelet, endpoint, limit))
        .await
        .unwrap_or(Err(RegisterError::Timeout(limit)))
}

pub(crate) fn call_register(
    channel: Channel,
    endpoint: &Endpoint,
    name: &ResourceName,
    options: DevicePluginOptions,
) -> impl Future<Output = tonic::Result<()>> + use<> {
    let request = RegisterRequest {
        version: "v1beta1".to_owned(),
        endpoint: endpoint.path().file_name().unwrap_or_default().to_string_lossy().into(),
        resource: name.to_string(),
        options: Some(options),
    };
    async { RegistrationClient::new(channel).register(request).await.map(drop) }
}

async fn register(
    plugin: &Arc<PluginState>,
    kubelet: Option<FileId>,
    endpoint: &mut Option<Endpoint>,
    limit: Duration,
) -> Result<(), RegisterError> {
    let socket = plugin.layout().kubelet_socket();
    let channel = dial(&socket).await.map_err(RegisterError::Dial)?;
    // A registration with a kubelet that the registrar has not noted would look lost at once.
    if FileId::of(&socket) != kubelet {
        return Err(RegisterError::Restarted);
    }
    let bound = Endpoint::bind(&plugin.context, |activity| Service {
        plugin: Arc::clone(plugin),
        activity,
    });
    let endpoint =
        &*endpoint.insert(bound.map_err(|error| RegisterError::Bind(error.to_string()))?);
    // The call has a task of its own, so that a stream that overtakes the reply does not cancel it.
    let call = call_register(channel, endpoint, &plugin.name, plugin.options());
    let call = tokio::spawn(timeout(limit, call));
    let failure = async {
        match call.await {
            Ok(Ok(Ok(()))) => {
                endpoint.until_connections(|count| count.total > 0 && count.open == 0).await;
                RegisterError::HungUp
            }
            Ok(Ok(Err(status))) => {
                // The kubelet dials back before it answers, so a stream can follow only a call that
                // broke, or one for which it has dialled.
                if status.code() != tonic::Code::Unknown || endpoint.was_dialled() {
                    sleep(LATE_STREAM).await;
                }
                RegisterError::Register(status.message().to_owned())
            }
            _ => RegisterError::Timeout(limit),
        }
    };
    tokio::select! {
        biased;
        () = endpoint.until_streams(|count| count.total > 0) => Ok(()),
        failure = failure => Err(failure),
    }
}
