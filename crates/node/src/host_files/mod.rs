//! This module keeps the host's files in step with the resources: CDI specs, links to device files,
//! and the files that backends leave for other programs.
//!
//! Each pass compares what should be with what is, so a file that was deleted comes back.

mod backend;
mod cdi;
mod claim;
mod directory;
mod links;
pub(crate) mod observed_grants;
mod other_instances;
mod published;
mod specs;

pub use backend::HostFiles;
pub use claim::ClaimSpec;
pub use published::Published;
