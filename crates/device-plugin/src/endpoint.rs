//! An endpoint is the socket of one attempt to register, with the connections to it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use devplug_inventory::Resource;
use devplug_node::socket::{GrpcServer, OpenCount};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::server::device_plugin_server::{DevicePlugin, DevicePluginServer};

/// A GetPreferredAllocation names every free ID, and may name some twice.
const MAX_REQUEST: usize = 2 * devplug_inventory::MAX_LIST_BYTES;

/// The service records here what the kubelet has done on one socket.
#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub(crate) streams: watch::Sender<OpenCount>,
    /// The latest list, and when it was sent.
    pub(crate) last_sent: watch::Sender<Option<(Arc<Resource>, Instant)>>,
    pub(crate) has_allocated: watch::Sender<bool>,
    /// Whether the kubelet has another plugin's devices under the resource's name.
    pub(crate) is_contested: watch::Sender<bool>,
    /// Cancelling this token ends the streams.
    pub(crate) closing: CancellationToken,
}

/// An endpoint serves a resource on the admission thread. Dropping it removes the socket and cuts
/// the connections.
#[derive(Debug)]
pub(crate) struct Endpoint {
    server: GrpcServer,
    pub(crate) activity: Arc<Activity>,
}

impl Endpoint {
    pub(crate) fn bind<S: DevicePlugin>(
        context: &Context,
        service: impl FnOnce(Arc<Activity>) -> S,
    ) -> io::Result<Self> {
        let (layout, activity) = (&context.node.layout, Arc::<Activity>::default());
        let path = GrpcServer::new_path(&layout.plugin_dir, &layout.socket_prefix());
        let service = DevicePluginServer::new(service(Arc::clone(&activity)));
        let _admission_thread = context.admission.runtime.enter();
        let server = GrpcServer::bind(path, service.max_decoding_message_size(MAX_REQUEST))?;
        Ok(Self { server, activity })
    }

    pub(crate) fn path(&self) -> &Path {
        self.server.path()
    }

    /// Returns whether anyone has ever connected.
    pub(crate) fn was_dialled(&self) -> bool {
        self.server.connections().borrow().total > 0
    }

    pub(crate) async fn until_connections(&self, condition: impl FnMut(&OpenCount) -> bool) {
        // The wait cannot fail, because the server has the sender.
        let _ = self.server.connections().wait_for(condition).await;
    }

    /// Returns when the kubelet has no connection any more.
    pub(crate) async fn until_hung_up(&self) {
        self.until_connections(|count| count.open == 0).await;
    }

    pub(crate) async fn until_streams(&self, condition: impl FnMut(&OpenCount) -> bool) {
        let _ = self.activity.streams.subscribe().wait_for(condition).await;
    }

    /// Returns when a stream is open that will last.
    pub(crate) async fn until_streaming(&self) {
        self.until_streams(|streams| streams.open > 0 && !self.activity.closing.is_cancelled())
            .await;
    }

    /// Ends the open streams and any later ones, upon which the kubelet hangs up.
    pub(crate) fn end_streams(&self) {
        self.activity.closing.cancel();
    }

    /// Removes the socket, and keeps the connections.
    pub(crate) fn unlink(&self) {
        self.server.unlink();
    }
}
