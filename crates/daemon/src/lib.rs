//! This crate is the running daemon. It connects all the other crates, and the command line starts
//! it with [`run`].
//!
//! The module `pipeline` carries each backend's devices from a uevent, through its worker and
//! `devplug-inventory`, to the front ends. The other modules reload the config, serve the control
//! socket on which commands reach the daemon, and provide the metrics.

mod backends;
mod boot_service;
#[cfg(feature = "cluster")]
pub mod cluster;
mod cluster_state;
mod config_watcher;
pub mod control;
mod cordons;
mod counters;
mod daemon;
#[cfg(feature = "dra")]
mod dra;
mod front_ends;
#[cfg(fuzzing)]
pub mod fuzzing;
mod metrics;
mod node_problems;
pub mod offline;
mod path_warnings;
mod pipeline;
mod reload;
mod run;
mod saved_configs;
mod settings;
mod systemd;

pub use path_warnings::path_warnings;
pub use run::{RunError, run, stop_signal};
pub use settings::{ConfigSource, RunSettings, Settings};
