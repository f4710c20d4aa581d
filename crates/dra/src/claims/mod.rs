//! This module prepares and unprepares claims.
//!
//! Preparing records the claim, resets its devices, records that, and writes its CDI spec.
//! Unpreparing removes the spec and then the record. So after a crash at any point there is no spec
//! without a record, and the kubelet's next call finishes the work.

mod allocation;
mod consumers;
mod metadata;
mod offers;
mod opaque_config;
mod orphans;
mod other_instances;
mod prepare;
mod prepared;
mod reconcile;
mod status;
mod variables;

pub(crate) use consumers::follow_consumers;
pub(crate) use orphans::{release_orphans, release_stale};
pub(crate) use other_instances::OtherInstances;
pub(crate) use prepare::{prepare, unprepare};
pub(crate) use reconcile::{keep_record_saved, keep_specs_current};
pub(crate) use status::keep_statuses_current;
