//! This module keeps a driver's ResourceSlices true.
//!
//! Each round lists the ResourceSlices, writes what differs, and lists them again. When nothing differs
//! it watches, and any event or failure only prompts another round. No write rests on a cache.

mod device;
mod plan;
mod pool;
mod publisher;
mod writer;

pub use pool::{Pool, Pools};
pub use publisher::{Publication, SlicePublisher};
pub use writer::SliceWrites;
