//! This crate is `devplugd mps`, which supervises NVIDIA's MPS control daemons. It stands beside
//! the flow of devices, in a process of its own, so that the control daemons outlive devplugd's
//! restarts.
//!
//! The NVIDIA backend requests cards through files, and takes their health from the status that the
//! supervisor writes.

mod control;
mod host;
mod supervisor;

pub use devplug_mps_files::DEFAULT_ROOT;
pub use supervisor::supervise;
