//! A driver is one name under which this node registers with the kubelet and publishes devices.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use devplug_k8s::resource_slices::Publication;
use devplug_node::{RegistrationState, socket};
use tokio::sync::watch;

use crate::context::Context;
use crate::limitations::{self, Limitation};

/// The state of a driver at one moment.
#[derive(Debug, Clone, Default)]
pub struct DriverState {
    /// The driver's registration with the kubelet.
    pub registration: RegistrationState,
    /// The driver's ResourceSlices.
    pub publication: Publication,
    /// The features that the driver lacks.
    pub limitations: Vec<Limitation>,
}

pub(crate) struct Driver {
    pub(crate) name: Arc<str>,
    pub(crate) context: Arc<Context>,
    pub(crate) registration: watch::Sender<RegistrationState>,
    pub(crate) publication: watch::Sender<Publication>,
    /// Each call that is under way has a receiver of this channel.
    pub(crate) calls: watch::Sender<()>,
}

impl Driver {
    pub(crate) fn new(name: Arc<str>, context: Arc<Context>) -> Self {
        let (registration, publication, calls) = Default::default();
        Self { name, context, registration, publication, calls }
    }

    pub(crate) fn state(&self) -> DriverState {
        let (publication, backends) =
            (self.publication.borrow().clone(), self.context.backends.borrow());
        let of_slices =
            publication.gates.map(|gates| limitations::of_slices(&self.name, gates, &backends));
        let limitations =
            of_slices.into_iter().flatten().chain(self.context.limitations.all()).collect();
        DriverState { registration: self.registration.borrow().clone(), publication, limitations }
    }

    /// Returns the prefix of the names of this driver's sockets.
    pub(crate) fn socket_prefix(&self) -> String {
        self.context.node.layout.dra_socket_prefix(&self.name)
    }

    /// Returns the sockets that other daemons of this instance have, or had, for this driver.
    pub(crate) fn peer_sockets(&self, own: &Path) -> Vec<PathBuf> {
        let all = socket::list(&self.context.node.layout.registry_dir(), &self.socket_prefix());
        all.into_iter().flatten().filter(|path| path != own).collect()
    }
}
