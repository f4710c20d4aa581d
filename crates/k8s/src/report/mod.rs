//! This module reports a node's devices to the cluster: as labels, a condition, Events and a
//! NodeDevices object. It also evicts the pods of failed devices.
//!
//! The [`Reporter`] watches the Node and the NodeDevices object. Each kind of object has a writer,
//! which compares the latest [`NodeReport`] with what is stored, and writes only a difference. The
//! writers run side by side, so that a write which the server refuses delays no other kind.

mod condition;
mod context;
mod events;
mod eviction;
mod labels;
mod model;
mod node_devices;
mod other_instance;
mod pods;
mod reporter;
mod writer;

pub use context::{Identity, ReportSettings, Writes};
pub use model::{
    BackendSummary, DeviceGroup, Eviction, NodeReport, PodName, PodProblem, Problem, ProblemKind,
    ResourceSummary,
};
pub use node_devices::{CordonRequest, NodeDevicesSpec};
pub use reporter::{RETRY_DELAYS, Reporter};
