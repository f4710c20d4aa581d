//! This crate turns the configs of other device plugins into devplugd's. No other crate knows those
//! plugins.
//!
//! It comes before `devplug-config` in the flow: an [`Importer`] writes TOML, which is then checked
//! like any config. `devplugd import` prints that TOML, and `devplugd sriovdp` runs the daemon with
//! it.

mod configmap;
mod importer;
mod json;
pub mod nvidia;
mod problems;
mod sockets;
pub mod sriov;
mod toml_text;
mod translate;
mod yaml;

pub use importer::Importer;
pub use sockets::resource_of_socket;
