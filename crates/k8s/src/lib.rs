//! This crate is the client of the API server, and publishes what the cluster learns of this node.
//!
//! The DRA front end passes it the devices to publish as ResourceSlices, and the daemon passes it
//! the node's [`report`]. It knows nothing of the kubelet or of the election, and nothing on a
//! pod's admission path waits for it.

pub mod claims;
mod client;
pub mod names;
mod object_watch;
pub mod report;
pub mod resource_slices;

pub use client::{ApiClient, ApiError};
