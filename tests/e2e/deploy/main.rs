//! This suite installs the real images with Helm. `make e2e-deploy` builds the images, and runs the
//! suite inside the node of `tests/lab/cluster`, one test at a time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod backends;
mod check;
#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/claims.rs"]
mod claims;
mod dra;
#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/node.rs"]
mod node;
mod nvidia;
mod operate;
mod release;
#[path = "../soak/stream.rs"]
mod stream;
mod updates;
mod vendors;
