//! This crate is the DRA front end, which stands beside the device-plugin front end.
//!
//! The daemon's pipelines offer their resources to [`Dra`]. For each driver name it publishes the
//! devices to the scheduler through `devplug-k8s`, registers with the kubelet, and prepares the
//! claims that the kubelet asks for. Each prepared claim is recorded in `devplug-node`, where the
//! pipelines see it.

mod claims;
mod context;
mod devices;
mod driver;
mod error;
mod extended_resources;
mod front_end;
mod health;
mod limitations;
pub mod proto;
mod record;
mod refusals;
mod registrar;
mod resource_slices;
mod service;
mod socket;
mod store;

pub use context::DraSettings;
pub use devplug_k8s::names::device as device_name;
pub use driver::DriverState;
pub use front_end::Dra;
pub use limitations::Limitation;
#[cfg(fuzzing)]
pub use record::read_record;
pub use record::{Claim, ClaimDevice};
pub use refusals::RefusedClaim;
