//! This suite runs the daemon against a real kubelet, containerd and runc. `make e2e` runs it
//! inside the node of `tests/lab/cluster`, one test at a time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod claims;
mod devices;
mod dra;
mod dra_features;
mod faults;
mod fleet;
mod helm;
#[allow(dead_code, reason = "the soak suite uses the rest")]
mod kubelet_log;
mod node;
mod nvidia;
mod operate;
mod quick_start;
#[allow(dead_code, reason = "the deploy suite uses the rest")]
#[path = "../deploy/release.rs"]
mod release;
mod reliability;
mod reports;
mod sriov;
mod vendors;
