//! One driver name on this node: its link to the kubelet, and its slices.

use std::sync::Arc;
use std::time::Duration;

use devplug_kubelet::LinkState;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::front::Shared;
use crate::slices::Publisher;
use crate::{Publication, link};

/// Ample for a reply to leave the socket.
const LAST_REPLY: Duration = Duration::from_secs(1);

/// How a driver is.
#[derive(Debug, Clone, Default)]
pub struct DriverState {
    /// With the kubelet.
    pub link: LinkState,
    /// With the API server.
    pub publication: Publication,
}

pub(crate) struct Driver {
    pub(crate) name: Arc<str>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: watch::Sender<DriverState>,
    /// Each call that is under way has a receiver.
    pub(crate) calls: watch::Sender<()>,
}

impl Driver {
    pub(crate) fn new(name: Arc<str>, shared: Arc<Shared>) -> Self {
        Self { name, shared, state: watch::Sender::default(), calls: watch::Sender::default() }
    }

    /// Withdraws its slices at the `end`, and returns its name. Dropping it leaves them for the next
    /// daemon.
    pub(crate) async fn run(self: Arc<Self>, end: CancellationToken) -> Arc<str> {
        let mut publisher = Publisher::new(&self);
        // Its last claim ends within a call, and the pod cannot end if that gets no reply.
        let done = async {
            end.cancelled().await;
            self.calls.closed().await;
            tokio::time::sleep(LAST_REPLY).await;
        };
        tokio::select! {
            _ = link::keep(&self) => {}
            _ = publisher.run() => {}
            () = done => {}
        }
        publisher.withdraw().await;
        info!(driver = &*self.name, "the DRA driver is withdrawn");
        Arc::clone(&self.name)
    }
}
