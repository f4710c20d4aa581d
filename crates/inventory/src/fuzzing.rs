//! This module exposes the private matcher to the targets in `fuzz/`.

use devplug_sdk::{Device, ResourceName};

use crate::entry::Entry;
use crate::matcher::Matcher;

/// Returns the index of the entry that takes each device, and the resource's name. One matcher
/// serves all devices, so that its cache is exercised.
pub fn first_takers(entries: &[Entry], devices: &[Device]) -> Vec<Option<(usize, ResourceName)>> {
    let mut matcher = Matcher::new(entries);
    devices.iter().map(|device| matcher.first_match(device)).collect()
}
