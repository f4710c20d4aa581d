//! This crate is the device-plugin front end, the last stop of a list on its way to the kubelet.
//!
//! The daemon's pipelines offer their resources to the [`DevicePluginSet`]. For each resource it
//! runs a registrar, which keeps the resource registered whatever breaks the connection, and a gRPC
//! service, which answers ListAndWatch and Allocate from memory. Each grant is recorded in
//! `devplug-node`, where the pipelines see it.

mod admission;
mod bridge;
mod context;
mod disconnects;
mod encoded_list;
mod endpoint;
mod inherited_bridges;
mod list;
mod metrics;
mod other_sockets;
mod plugin;
mod plugin_set;
pub mod proto;
mod register;
mod registrar;
mod rivals;
mod server;
mod service;
mod watchdog;

pub use admission::is_admission_thread;
pub use bridge::LAST_CALLS;
pub use context::Options;
pub use plugin_set::DevicePluginSet;
