//! This module shares cards through NVIDIA's Multi-Process Service (MPS).
//!
//! CUDA programs lose their card when its MPS control daemon dies, so the control daemons belong to
//! a supervisor that outlives devplugd's restarts. The backend asks it for each card's limits with
//! a file, and reads the outcome from another. Only the serving daemon writes a backend's files, so
//! a command that merely tries a config changes no card.

pub(crate) mod client;
pub mod files;
