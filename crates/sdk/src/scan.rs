//! What goes into a scan and what comes out.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::name::DeviceId;

/// Small facts that a backend needs again after a restart or reboot. The core stores them.
pub type Notes = BTreeMap<String, String>;

/// What the core knows when it asks for a scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ScanRequest {
    /// The events since the last scan that the backend's triggers asked for.
    pub events: Vec<Event>,
    /// Events may have been missed, so trust no cache that depends on them.
    pub full: bool,
    /// The faults that were raised and not yet cleared.
    pub faults: Vec<Fault>,
    /// The notes of the last snapshot.
    pub notes: Notes,
}

/// Something that the kernel announced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A uevent's properties: `ACTION`, `DEVPATH`, `SUBSYSTEM` and so on.
    Uevent(BTreeMap<String, String>),
    /// The hardware network interface of this name came, went or changed.
    Link(String),
    /// A default route, or the hardware below one, may have changed.
    Routes,
}

/// A failure that may leave no trace for the next scan, such as an event. The core keeps the device
/// and its parts unhealthy until the backend clears the fault, and then for a hold-down. A fault
/// outlasts restarts, and ends with a reboot. Raising an open one again only updates it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// The device that failed.
    pub device: DeviceId,
    /// Tells a device's faults apart, such as `xid:79`. If it is a [`Check`](crate::Check)'s name
    /// up to the colon, a resource can ignore it.
    pub name: String,
    /// What happened, for an admin.
    pub reason: String,
    /// What the backend needs in order to tell that it is over.
    pub notes: Notes,
}

impl Fault {
    /// A fault with no notes.
    pub fn new(device: DeviceId, name: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { device, name: name.into(), reason: reason.into(), notes: Notes::new() }
    }
}

/// The result of a scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Every device, not only those that changed.
    pub devices: Vec<Device>,
    /// New faults.
    pub raise: Vec<Fault>,
    /// Faults that are over, by device and name.
    pub clear: Vec<Fault>,
    /// Replaces the stored notes.
    pub notes: Notes,
}
