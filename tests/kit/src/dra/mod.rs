//! Stand-ins for what a DRA driver talks to.

mod api;
mod registry;
mod relay;

pub use api::ApiServer;
pub use registry::{Prepared, Registry};
pub use relay::Relay;
