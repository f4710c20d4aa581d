//! This crate decides which devices each resource lists, how healthy they are, and what a container
//! is granted. It does no I/O and reads no clock: the caller passes in the scan, the config, the
//! pods' holds and the time.
//!
//! ```text
//! worker scan -> daemon's scanner -> inventory -> daemon's publisher -> device-plugin front end
//!                                                                    -> DRA front end
//! ```
//!
//! # Terms
//!
//! - An [`Entry`] is one `[[resource]]` table of the config. Its [`Selector`]s pick devices.
//! - An [`Offer`] is a device that an entry took, with its edits: the device files, mounts and
//!   environment variables that a container needs.
//! - A [`Resource`] is the device list under one [`ResourceKey`], which is a name and a front end.
//! - A device can be a part of another, its parent, as a virtual function is of its card.
//! - A slot ([`SlotId`]) is one ID in that list: a whole device, or one replica of a shared device.
//! - [`Holds`] records the slots that pods hold. A held device is never offered a second time.
//!
//! # From a scan to a container
//!
//! 1. A [`DeviceAssignment`] gives each device to the first entry that takes it. With the backend's
//!    edits, the assignment becomes [`Offers`]. After a scan of changes, only those are assigned.
//! 2. The publisher passes the offers and the holds to a [`DeviceListTracker`], which returns a
//!    [`Listing`] of resources for the front ends.
//! 3. When a pod is admitted, [`Resource::prefer`] chooses slots, and [`Resource::grant`] or
//!    [`Grant::of`] merges their edits into a [`Grant`].

mod adoption;
mod assignment;
mod attributes;
mod awaited;
mod capacity;
mod changes;
mod claim_options;
mod conflicts;
mod cordon;
mod entry;
mod findings;
#[cfg(fuzzing)]
pub mod fuzzing;
mod grant;
mod held_hardware;
mod holds;
mod listed;
mod match_result;
mod matcher;
mod moves;
mod observed_grant;
mod offer;
mod offers;
mod path_hints;
mod placement;
mod resource;
mod resource_key;
mod shared;
mod slots;
mod tracker;

pub use assignment::{DeviceAssignment, MAX_RESOURCES};
pub use attributes::Attributes;
pub use awaited::EarlierGrant;
pub use capacity::{MAX_LIST_BYTES, MAX_NODE_SLOTS, max_replicas};
pub use claim_options::{AllowedOptions, ClaimOptions, ClaimedOptions, Variant, quote_claim_text};
pub use cordon::Cordon;
pub use devplug_matching::{Condition, NameTemplate, NodeSelector, Pattern, Selector, label};
pub use entry::{Cdi, Entry, EntryState, Placement, TaintEffect};
pub use grant::{Grant, GrantError};
pub use holds::{HeldSlot, Holds, KubeletRecords};
pub use match_result::{FailedCondition, MatchResult};
pub use observed_grant::{ObservedGrant, TrackedDeviceFile};
pub use offer::{Offer, Unoffered};
pub use offers::Offers;
pub use path_hints::PathHint;
pub use placement::{PcieProximity, link_weight};
pub use resource::{Awaited, Cause, Resource, Slot};
pub use resource_key::{ResourceKey, Via};
pub use shared::{SharedMap, unshared};
pub use slots::{SlotId, SlotMap, SlotRange, SlotSet};
pub use tracker::{DeviceListTracker, LEAVING_REASON, Listing};

#[cfg(test)]
mod tests;
