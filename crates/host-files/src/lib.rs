//! This crate keeps the host's files in step with the resources: CDI specs, links to device files,
//! and the files that backends leave for other programs. It also follows the kubelet's replies
//! through those files, to the devices that containers really have.
//!
//! Before a pipeline passes a list to the front ends, [`HostFiles`] writes what the list needs. After
//! each scan of all devices it compares what should be with what is, so a file that was deleted comes
//! back. In between, it writes only what has changed.

mod awaited_slots;
mod backend;
mod cdi;
mod changes;
mod claim;
mod device_metadata;
mod directory;
mod files;
#[cfg(fuzzing)]
pub mod fuzzing;
mod kubelet_devices;
mod links;
mod observed_grants;
mod other_instances;
mod published;
mod replugs;
mod specs;

pub use awaited_slots::AwaitedSlots;
pub use backend::HostFiles;
pub use claim::ClaimSpec;
pub use kubelet_devices::{KubeletDevices, KubeletResource};
pub use published::Published;
pub use replugs::{NewestFile, ReplugTracker};
