//! This module defines the names of CDI specs and devices.

use std::str::FromStr;
use std::sync::Arc;

use crate::invalid::Invalid;
use crate::name::{DeviceId, string_views};
use crate::text;

/// The `vendor/class` in front of a CDI device's name, such as `intel.com/net-pci`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CdiKind(Arc<str>);
string_views!(CdiKind);

impl CdiKind {
    /// Returns the full CDI name of a device of this kind.
    pub fn name_of(&self, device: &DeviceId) -> String {
        format!("{self}={}", device.file_name())
    }
}

impl FromStr for CdiKind {
    type Err = Invalid;

    /// The rules are those of CDI 0.5.0, which has no dots in a class.
    fn from_str(kind: &str) -> Result<Self, Invalid> {
        let is_fit = |part: &str, marks: &str| {
            part.starts_with(|c: char| c.is_ascii_alphabetic())
                && text::replace_unfit(part, marks) == part
        };
        match kind.split_once('/') {
            Some((vendor, class)) if is_fit(vendor, "-_.") && is_fit(class, "-_") => {
                Ok(Self(kind.into()))
            }
            _ => {
                let rule = "write `vendor/class`, each of which starts with a letter";
                Err(Invalid::new(kind, "a CDI kind", rule))
            }
        }
    }
}
