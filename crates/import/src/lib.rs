//! This crate turns the configs of other device plugins into devplugd's. No other crate knows those
//! plugins.
//!
//! It comes before `devplug-config` in the flow: an [`Importer`] writes TOML, which is then checked
//! like any config. `devplugd import` prints that TOML, and `devplugd sriovdp` runs the daemon with
//! it.
//!
//! `devplug-manifests` finds a plugin's config and settings in a file, in the same way for every
//! plugin. Each plugin's own module here says what they look like, and translates them.

mod domain;
pub mod generic;
mod importer;
pub mod nvidia;
mod rdma;
mod sockets;
pub mod sriov;
mod toml_text;
mod translate;

pub use domain::parse_domain;
pub use importer::Importer;
pub use sockets::resource_of_socket;
