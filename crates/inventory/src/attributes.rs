//! Keeps attributes small once they have been matched. As maps they are half of a device's memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use devplug_sdk::{Device, Value};

/// A device's attributes, which share their names and values with other devices'.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes(Box<[Arc<(String, Value)>]>);

impl Attributes {
    /// Takes the attributes out of each device. All are copied before any map is freed, so that the
    /// copies lie together and the maps' pages can go back to the system.
    pub(crate) fn pack(devices: &mut [Device]) -> Vec<Self> {
        let mut known: BTreeMap<(&String, &Value), Arc<(String, Value)>> = BTreeMap::new();
        let mut packed = Vec::with_capacity(devices.len());
        for device in &*devices {
            let pairs = device.attributes.iter().map(|(name, value)| {
                let copy = || Arc::new((name.clone(), value.clone()));
                Arc::clone(known.entry((name, value)).or_insert_with(copy))
            });
            packed.push(Self(pairs.collect()));
        }
        devices.iter_mut().for_each(|device| device.attributes.clear());
        packed
    }

    /// One of them.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| &pair.1)
    }

    /// All of them.
    pub fn to_map(&self) -> BTreeMap<String, Value> {
        self.0.iter().map(|pair| (pair.0.clone(), pair.1.clone())).collect()
    }
}
