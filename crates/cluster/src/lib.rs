//! This crate decides what the cluster is told of a node: which devices count as problems, and
//! whose pods may be evicted.
//!
//! It sits between `devplug-status`, from whose snapshots it makes a report, and `devplug-k8s`,
//! which writes that report. In the other direction, it turns the spec of the NodeDevices object
//! into cordons.

pub mod cordons;
mod feature_files;
pub mod report;

pub use feature_files::FeatureFiles;
