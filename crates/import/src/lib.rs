//! This crate turns the configs of other device plugins into devplugd's. No other crate knows those
//! plugins.
//!
//! It comes before `devplug-config` in the flow: an [`Importer`] writes TOML, which is then checked
//! like any config. `devplugd import` prints that TOML, and `devplugd sriovdp` runs the daemon with
//! it.
//!
//! `search` finds a plugin's config and settings in a file, in the same way for every plugin. Each
//! plugin's own module says what they look like, and translates them.

mod domain;
pub mod generic;
mod importer;
mod installation;
mod json;
pub mod nvidia;
mod place;
mod plugin;
mod problems;
mod search;
mod sockets;
mod sources;
pub mod sriov;
mod syntax;
mod toml_text;
mod translate;
mod tree;

pub use domain::parse_domain;
pub use importer::Importer;
pub use sockets::resource_of_socket;
