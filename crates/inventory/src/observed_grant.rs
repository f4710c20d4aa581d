//! This module describes what a container was granted earlier, perhaps by another daemon or plugin.
//! The caller reads these facts from the host, because this crate does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::DeviceId;

use crate::offer::Offer;

/// An observed grant is what the container that holds a slot was given, according to the Allocate
/// reply in the kubelet's checkpoint and the files on the host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ObservedGrant {
    /// The host paths of the device files that the reply names directly. The container gets
    /// whichever device is at such a path.
    pub paths: BTreeSet<String>,
    /// The device files behind this backend's symbolic links and CDI specs. The daemon updates
    /// those links and specs when the kernel renumbers a device.
    pub tracked_files: Vec<TrackedDeviceFile>,
    /// The environment variables in the reply.
    pub env: BTreeMap<String, String>,
    /// Whether the reply refers to a symbolic link or a CDI spec of this backend.
    pub is_ours: bool,
    /// Whether the reply also covers other devices, which have holds of their own.
    pub has_other_devices: bool,
}

impl ObservedGrant {
    /// Returns whether the reply directly names a device file that identifies the offer's device.
    pub(crate) fn names_file_of(&self, offer: &Offer) -> bool {
        offer.own_device_files().any(|file| self.paths.contains(file.host_path.as_str()))
    }
}

/// A device file that the kernel may renumber, and that a container gets through a symbolic link or
/// a CDI spec.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrackedDeviceFile {
    /// The name of the symbolic link by which the reply refers to the device file.
    pub link: Option<DeviceId>,
    /// The host path that the link or the spec points to, or `None` if another device may have
    /// taken that path since.
    pub path: Option<String>,
}
