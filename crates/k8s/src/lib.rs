//! This crate is the client of the API server, and publishes what the cluster learns of this node.
//!
//! The DRA front end passes it the devices to publish as ResourceSlices, and the daemon passes it
//! the node's [`report`]. It knows nothing of the kubelet or of the election, and nothing on a
//! pod's admission path waits for it.

mod client;
pub mod names;
pub mod report;
mod resource_slices;

pub use client::{ApiClient, ApiError};
pub use resource_slices::{Pool, Pools, Publication, ResourceSlicePublisher, ResourceSliceWrites};
