//! What a backend says about itself without touching hardware.

use crate::{Event, Kind, Value};

/// All that the core needs in order to check a config and to know when to scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    /// The keys of `[backend.NAME]`.
    pub options: Vec<Field>,
    /// The keys of a resource's `options`.
    pub resource_options: Vec<Field>,
    /// The attributes that its devices may have.
    pub attributes: Vec<Field>,
    /// What it offers when the config names no resource for it.
    pub default_resources: Vec<DefaultResource>,
    /// Why a resource must have a `match`, if taking every device would be dangerous.
    pub match_required: Option<String>,
    /// The events that prompt a scan. A timer does too.
    pub triggers: Vec<Trigger>,
}

/// An option or an attribute.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Its name. `property.*` stands for every name that starts with `property.`.
    pub name: String,
    /// The type of its value, or of each item.
    pub kind: Kind,
    /// Whether it can have several values.
    pub list: bool,
    /// One sentence for the reference.
    pub help: String,
}

impl Field {
    /// A field with one value.
    pub fn new(name: &str, kind: Kind, help: &str) -> Self {
        Self { name: name.to_owned(), kind, list: false, help: help.to_owned() }
    }

    /// A field with any number of values.
    pub fn list(name: &str, kind: Kind, help: &str) -> Self {
        Self { list: true, ..Self::new(name, kind, help) }
    }

    /// Whether `name` is this field, or one of its family.
    pub fn covers(&self, name: &str) -> bool {
        covers(&self.name, name)
    }
}

pub(crate) fn covers(family: &str, name: &str) -> bool {
    match family.strip_suffix('*') {
        Some(prefix) => name.len() > prefix.len() && name.starts_with(prefix),
        None => family == name,
    }
}

/// A resource that needs no config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DefaultResource {
    /// Its name, which may hold `{attribute}`.
    pub name: String,
    /// The values that a device's attributes must have.
    pub matches: Vec<(String, Value)>,
}

/// A class of events that prompts a scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trigger {
    /// The uevents of one subsystem, such as `pci`.
    Subsystem(String),
    /// The uevents of any device with a node.
    Nodes,
    /// Changes to hardware network interfaces. Pods' veths do not count.
    Links,
}

impl Trigger {
    /// Whether `event` belongs to this class.
    pub fn fires(&self, event: &Event) -> bool {
        match (self, event) {
            (Self::Subsystem(name), Event::Uevent(keys)) => keys.get("SUBSYSTEM") == Some(name),
            (Self::Nodes, Event::Uevent(keys)) => keys.contains_key("DEVNAME"),
            (Self::Links, Event::Link(_)) => true,
            _ => false,
        }
    }
}
