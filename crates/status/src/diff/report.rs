//! These types are the JSON output of `devplugd devices --diff`, so fields may only be added.

use devplug_node::ContainerRef;
use serde::Serialize;

use crate::backend::BackendStatus;
use crate::devices::Backend;

/// What would change if the config took over the node.
#[derive(Serialize)]
pub struct DiffReport {
    /// The number of IDs that would be lost.
    pub(crate) lost: usize,
    pub(crate) backends: Vec<Backend>,
    pub(crate) resources: Vec<ResourceDiff>,
    pub(crate) not_compared: Vec<NotCompared>,
}

#[derive(Serialize)]
pub(crate) struct ResourceDiff {
    pub(crate) name: String,
    /// The number of healthy IDs that the kubelet has.
    pub(crate) now: usize,
    /// The number of healthy IDs that it would have.
    pub(crate) after: usize,
    pub(crate) from_checkpoint: bool,
    /// Why the resource is compared although the config does not name it.
    pub(crate) reason: Option<String>,
    pub(crate) unchanged: usize,
    pub(crate) added: Vec<String>,
    pub(crate) renamed: Vec<Change>,
    pub(crate) lost: Vec<Change>,
}

/// What would happen to an ID that the kubelet has.
#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) id: String,
    pub(crate) reason: String,
    pub(crate) holders: Vec<ContainerRef>,
}

#[derive(Serialize)]
pub(crate) struct NotCompared {
    pub(crate) name: String,
    /// The DRA driver, if the resource is the config's. Otherwise it is another plugin's.
    pub(crate) driver: Option<String>,
    pub(crate) allocatable: usize,
}

impl DiffReport {
    /// Returns whether no device would be lost, and no backend has failed.
    pub fn has_passed(&self) -> bool {
        self.lost == 0 && self.backends.iter().all(|one| one.status != BackendStatus::Failed)
    }
}
