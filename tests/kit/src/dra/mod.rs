//! This module has stand-ins for the parts of Kubernetes that a DRA driver talks to.

mod api;
#[cfg(feature = "dra")]
mod registry;
mod relay;

pub use api::ApiServer;
#[cfg(feature = "dra")]
pub use registry::{Prepared, Registry};
pub use relay::Relay;
