//! This module defines the call with which a backend labels its node.

use std::collections::BTreeMap;

use crate::name::DeviceId;
use crate::value::Options;

/// The labels of a node, by key.
pub type Labels = BTreeMap<String, String>;

/// The argument of [`Backend::LABELS`](crate::Backend::LABELS).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LabelsRequest {
    /// The backend's entries that apply to this node, in the config's order.
    pub entries: Vec<ConfigEntry>,
}

impl LabelsRequest {
    /// Creates a request for a config with these entries.
    pub fn new(entries: Vec<ConfigEntry>) -> Self {
        Self { entries }
    }
}

/// One `[[resource]]` table of the config, or one default resource.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// The resource's name, with any `{attribute}` placeholders as they are written.
    pub name: String,
    /// The number of containers that can share each device.
    pub replicas: u32,
    /// The entry's `options`.
    pub options: Options,
    /// The devices of the latest scan that the config gives to this entry.
    pub devices: Vec<DeviceId>,
    /// For each attribute that has a fixed set of values, the values that rule a device out of
    /// this entry. They show what the entry is meant for even while it has no device.
    pub ruled_out: BTreeMap<String, Vec<String>>,
}

impl ConfigEntry {
    /// Creates an entry that has no device and rules none out.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            replicas: 1,
            options: Options::new(),
            devices: Vec::new(),
            ruled_out: BTreeMap::new(),
        }
    }
}
