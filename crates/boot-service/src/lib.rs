//! This crate installs the boot service: a copy of the pod's image on the host, and a systemd unit
//! that runs the daemon in it before the kubelet starts.
//!
//! The unit gives the daemon the same root and mounts as the pod does. So every path in a config
//! means the same to both, and the host's own libraries do not matter. Being there first is not
//! enough on a slow node, so the daemon also has [`delay_kubelet`].

mod error;
mod image;
mod kubelet_start;
mod lease;
mod pod;
mod service;
mod unit;

pub use error::Error;
pub use kubelet_start::delay_kubelet;
pub use pod::Pod;
pub use service::{BootService, Condition};
