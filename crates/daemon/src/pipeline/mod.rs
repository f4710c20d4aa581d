//! A pipeline carries one backend's devices from its worker to the front ends.
//!
//! It has two halves. The scan loop waits for a reason to scan, and has the scanner ask the worker.
//! The publisher turns the latest result into device lists. The publisher never waits for the
//! worker, so the passing of time and the release of a device take effect even while a backend
//! hangs.

mod backend_state;
mod entry_paths;
mod labeller;
mod manager;
mod preparer;
mod publisher;
mod scan_loop;
mod scanner;

#[cfg(fuzzing)]
pub(crate) use backend_state::read_backend_state;
pub(crate) use manager::{EarlyWorkers, PipelineManager};
pub(crate) use scanner::{Scanner, down_reason};
