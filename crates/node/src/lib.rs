//! This crate has what the two front ends share on the host.
//!
//! It sits between the daemon's pipelines and the front ends, and depends on neither. A pipeline
//! passes its lists to each [`FrontEnd`]. In the other direction, the [`AllocationTracker`] collects
//! which devices pods hold, from the front ends and from the kubelet. The [`Election`] decides which
//! daemon may do all that.
//!
//! [`Layout`] names every path, and [`State`] saves what must outlast a restart.

mod allocations;
pub mod atomic_write;
mod backoff;
mod blocking;
mod boot;
pub mod checkpoint;
mod container_starts;
mod context;
pub mod diagnostics;
mod dir_watch;
mod election;
mod front_end;
#[cfg(fuzzing)]
pub mod fuzzing;
mod kubelet_pods;
mod layout;
mod metrics;
mod mounts;
mod offered_devices;
mod pod_resources;
mod poll_time;
mod prepare;
pub mod proto;
mod registration;
pub mod socket;
pub mod state;

pub use allocations::{AdmissionGuard, AllocationTracker};
pub use backoff::Backoff;
pub use blocking::BlockingQueue;
pub use boot::{BOOT_ID, boot_time};
pub use container_starts::ContainerStarts;
pub use context::NodeContext;
pub use devplug_sysfs::{FileId, FileVersion};
pub use dir_watch::watch_sockets;
pub use election::{Candidate, Election, LeaderGuard, Rank, Role, ScanProgress};
pub use front_end::{BackendResources, FrontEnd};
pub use kubelet_pods::{ClaimUse, KubeletPods};
pub use layout::{Instance, Layout};
pub use metrics::{CallDurations, CallTimer};
pub use mounts::{BOOT_CONTAINER, Mount, is_in_container, mount_points};
pub use offered_devices::OfferedDevices;
pub use pod_resources::{AllocatableSnapshot, ContainerRef, Holders, PodResourcesClient};
pub use poll_time::next_poll;
pub use prepare::{PreparationRequest, PreparationSender};
pub use registration::RegistrationState;
pub use state::{State, StatePaths, Stored};
