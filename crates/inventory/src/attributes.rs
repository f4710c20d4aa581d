//! Keeps attributes small once they have been matched. As maps they are half of a device's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{Device, Value};

/// A device's attributes, which share their names and values with other devices'.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes(Box<[Arc<(String, Value)>]>);

#[derive(Default)]
pub(crate) struct Packer(BTreeSet<Arc<(String, Value)>>);

impl Packer {
    /// Takes the attributes out of `device`.
    pub(crate) fn pack(&mut self, device: &mut Device) -> Attributes {
        let share = |pair: (String, Value)| {
            self.0.get(&pair).cloned().unwrap_or_else(|| {
                let new = Arc::new(pair);
                self.0.insert(Arc::clone(&new));
                new
            })
        };
        Attributes(std::mem::take(&mut device.attributes).into_iter().map(share).collect())
    }
}

impl Attributes {
    /// One of them.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| &pair.1)
    }

    /// All of them.
    pub fn to_map(&self) -> BTreeMap<String, Value> {
        self.0.iter().map(|pair| (pair.0.clone(), pair.1.clone())).collect()
    }
}
