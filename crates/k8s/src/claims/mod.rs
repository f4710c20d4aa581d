//! This module reads which containers use a ResourceClaim, and writes the state of its devices.

mod containers;
mod status;
mod watch;

pub use containers::{ContainerClaims, containers, pods};
pub use status::{DeviceState, StatusOutcome, write_status};
pub use watch::follow;
