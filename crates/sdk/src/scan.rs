//! This module defines the request and the result of a scan.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::name::DeviceId;

/// Notes are small facts that a backend needs again after a restart or reboot. The daemon stores
/// them.
pub type Notes = BTreeMap<String, String>;

/// The facts that the daemon passes to a scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ScanRequest {
    /// The events since the last scan that the backend's triggers asked for.
    pub events: Vec<Event>,
    /// If this is set, events may have been missed, so the backend must not trust a cache that
    /// depends on them.
    pub full: bool,
    /// The faults that were raised and not yet cleared.
    pub faults: Vec<Fault>,
    /// The notes of the last snapshot.
    pub notes: Notes,
}

/// A change that the kernel announced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A uevent arrived with these properties: `ACTION`, `DEVPATH`, `SUBSYSTEM` and so on.
    Uevent(BTreeMap<String, String>),
    /// The hardware network interface of this name came, went or changed.
    Link(String),
    /// A default route, or the hardware below one, may have changed.
    Routes,
}

/// A failure that may leave no trace for the next scan, such as an event. The daemon keeps the
/// device and its parts unhealthy until the backend clears the fault, and then for the time
/// `hold_down`. A fault outlasts restarts, and ends with a reboot. Raising an open fault again only
/// updates it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The device that failed.
    pub device: DeviceId,
    /// The name distinguishes a device's faults, such as `xid:79`. If the part before the colon is
    /// the name of a [`Check`](crate::Check), a resource can ignore the fault.
    pub name: String,
    /// The cause, in words for an admin.
    pub reason: String,
    /// The data that the backend needs in order to tell that the fault is over.
    pub notes: Notes,
}

impl Fault {
    /// Creates a fault with no notes.
    pub fn new(device: DeviceId, name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { device, name: name.into(), reason: reason.into(), notes: Notes::new() }
    }
}

/// The result of a scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// This lists every device, not only those that changed.
    pub devices: Vec<Device>,
    /// The faults to raise.
    pub raise: Vec<Fault>,
    /// The faults that are over, which are identified by device and name.
    pub clear: Vec<Fault>,
    /// These notes replace the stored ones.
    pub notes: Notes,
}
