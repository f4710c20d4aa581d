//! This module connects the daemon to the reporter of `devplug-k8s`, for as long as the config has
//! `[cluster]`. It depends on the Cargo feature `cluster`.

mod cordons;
mod feature_files;
mod report;
mod reporting;

pub(crate) use reporting::run;
pub use reporting::withdraw;
