//! This module keeps a driver's ResourceSlices up to date.
//!
//! Each round lists the ResourceSlices, writes what differs, and lists them again. When nothing
//! differs the publisher watches them, and any event or failure only prompts another round. No
//! write rests on a cache.

mod device;
mod plan;
mod pool;
mod publisher;
mod writer;

pub use pool::{Pool, Pools};
pub use publisher::{Publication, ResourceSlicePublisher};
pub use writer::ResourceSliceWrites;
