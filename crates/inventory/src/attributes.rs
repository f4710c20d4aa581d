//! This module stores devices' attributes compactly once they have been matched. Stored as maps,
//! attributes take half of a device's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{Device, Value};

/// The attributes of one device. Devices with an equal attribute share one copy of its name and
/// value.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes(Box<[Arc<(String, Value)>]>);

impl Attributes {
    /// Moves the attributes out of each device. All attributes are copied before any map is freed,
    /// so that the copies are adjacent and the maps' pages can go back to the system.
    pub(crate) fn pack(devices: &mut [Device]) -> Vec<Self> {
        let mut known: BTreeMap<(&String, &Value), Arc<(String, Value)>> = BTreeMap::new();
        let mut packed: Vec<Self> = Vec::with_capacity(devices.len());
        for device in &*devices {
            // Most attributes equal those of the device before, which spares looking them up.
            let mut before = packed.last().map_or(&[][..], |last| &last.0).iter().peekable();
            let pairs = device.attributes.iter().map(|(name, value)| {
                while before.next_if(|pair| pair.0 < *name).is_some() {}
                let same = before.next_if(|pair| pair.0 == *name).filter(|pair| pair.1 == *value);
                let copy = || Arc::new((name.clone(), value.clone()));
                same.cloned()
                    .unwrap_or_else(|| Arc::clone(known.entry((name, value)).or_insert_with(copy)))
            });
            let pairs = pairs.collect();
            packed.push(Self(pairs));
        }
        devices.iter_mut().for_each(|device| device.attributes.clear());
        packed
    }

    /// Returns the value of the attribute `name`.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| &pair.1)
    }

    /// Returns a copy of all attributes, by name.
    pub fn to_map(&self) -> BTreeMap<String, Value> {
        self.0.iter().map(|pair| (pair.0.clone(), pair.1.clone())).collect()
    }
}
