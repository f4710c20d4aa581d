//! This module computes the report of `devplugd devices --diff`, which compares what a config would
//! offer with what the kubelet has now.

mod compare;
mod report;
mod scope;

pub use report::DiffReport;
pub(crate) use report::{Change, ResourceDiff};
