//! This crate makes the reports for people: `status`, `devices`, `explain` and `topology`.
//!
//! It is outside the flow of devices, and only reads. Each pipeline publishes a [`BackendView`], a
//! [`NodeSnapshot`] gathers those, and every report is computed from the snapshot. With no daemon,
//! one scan fills the same views. The module [`text`] lays the reports out for a terminal.
//!
//! The reports cross the control socket and are JSON output, so their fields may only be added.

mod backend;
mod config;
mod cordon_target;
mod device;
pub mod devices;
pub mod diff;
pub mod dra;
pub mod escape;
mod expectation;
pub mod explain;
mod filter;
mod labels;
mod lookup;
mod query;
pub mod registration;
pub mod replugged;
mod scan_report;
mod snapshot;
pub mod status;
pub mod text;
pub mod topology;
mod words;

pub use backend::{BackendStatus, BackendView, DeviceLists};
pub use config::ConfigView;
pub use expectation::Expectation;
pub use filter::Filter;
pub use scan_report::{DownReason, ScanReport};
pub use snapshot::{LiveState, NodeSnapshot};
pub use words::{counted, some_of};
