//! This module keeps a driver's ResourceSlices up to date.
//!
//! Each round lists the ResourceSlices, writes what differs, and lists them again. When nothing
//! differs the publisher watches them, and any event or failure only prompts another round. No
//! write rests on a cache.

mod device;
mod gates;
mod plan;
mod pool;
mod publisher;
mod taint;
mod writer;

pub use device::{attributes, is_name_cut};
pub use gates::Gates;
pub use pool::{ListedDevice, Pool, Pools};
pub use publisher::{Publication, ResourceSlicePublisher};
pub use taint::is_tolerated;
pub use writer::ResourceSliceWrites;
