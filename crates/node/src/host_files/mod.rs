//! This module keeps the host's files true to the resources: CDI specs, links to device files, and
//! the files that backends leave for other programs.
//!
//! Each pass compares what should be with what is, so a file that was deleted comes back.

mod backend;
mod cdi;
mod claim;
mod directory;
pub(crate) mod footprints;
mod leftovers;
mod links;
mod specs;

pub use backend::HostFiles;
pub use claim::ClaimSpec;
