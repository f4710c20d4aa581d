//! This crate reads the TOML config file, checks it, and describes its keys as a JSON Schema and as
//! a reference page.
//!
//! It steers the flow of devices from the side: a [`Config`] says which backends the daemon runs,
//! and lists the entries with which `devplug-inventory` turns each backend's devices into
//! resources. The crate names no backend, and learns what is compiled in from [`Features`].
//!
//! The crate walks the TOML tree instead of deserializing it, because what is valid depends on each
//! backend's description, and because every problem must point at its line.

mod backend;
mod cdi;
mod cluster;
mod config;
pub mod directory;
mod dra;
mod duration;
mod edits;
mod features;
mod file;
mod history;
mod item;
pub mod keys;
mod libraries;
mod metrics;
pub mod misplaced;
mod options;
mod problem;
mod query;
mod reader;
pub mod reference;
mod resource;
pub mod schema;
mod selection;
mod selector;

pub use backend::{BackendConfig, Descriptions};
pub use cluster::ClusterConfig;
pub use config::{Config, diagnostics};
pub use dra::DraConfig;
pub use features::{Builtin, Features};
pub use file::{STDIN, Unreadable, read_config, read_text};
pub use history::History;
pub use problem::{Diagnostic, Problem, Severity, most_similar};
pub use query::parse_query;
pub use reader::parse;
pub use selection::{Selection, Unselected};

#[cfg(test)]
mod tests;
