//! This module defines the request and the result of a scan that reads only what has changed.

use crate::name::DeviceId;
use crate::scan::{ScanRequest, Snapshot};

/// The facts that the daemon passes to [`Backend::scan_changes`](crate::Backend::scan_changes).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChangesRequest {
    /// The request that a scan of all devices would get. It never has `full` set.
    pub request: ScanRequest,
    /// The daemon needs these devices and their parts again, even if no event names them. They
    /// include the device of each open fault. An ID that the backend does not know is ignored.
    pub devices: Vec<DeviceId>,
}

impl ChangesRequest {
    /// Creates a request.
    pub fn new(request: ScanRequest, devices: Vec<DeviceId>) -> Self {
        Self { request, devices }
    }
}

/// The difference between the last scan and this one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// The faults and notes are those of a scan of all devices. The devices are in that scan's
    /// order, and are at least:
    ///
    /// - those that are new, or that may have other attributes, health or edits;
    /// - those that the request names or that get a fault, and their parts;
    /// - the one just before each new device, which shows where the new one belongs.
    pub snapshot: Snapshot,
    /// The devices that are gone.
    pub removed: Vec<DeviceId>,
}

impl Changes {
    /// Creates the result of a scan.
    pub fn new(snapshot: Snapshot, removed: Vec<DeviceId>) -> Self {
        Self { snapshot, removed }
    }
}
