//! What a backend says about itself without touching hardware.

use crate::name;
use crate::scan::Event;
use crate::value::{Kind, Value};

/// All that the core needs in order to check a config and to know when to scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    /// The keys of `[backend.NAME]`.
    pub options: Vec<Field>,
    /// The keys of a resource's `options`.
    pub resource_options: Vec<Field>,
    /// The attributes that its devices may have.
    pub attributes: Vec<Field>,
    /// The checks behind its findings, which a resource can turn off.
    pub checks: Vec<Check>,
    /// What it offers when the config names no resource for it.
    pub default_resources: Vec<DefaultResource>,
    /// Why a resource must have a `match`, if taking every device would be dangerous.
    pub match_required: Option<String>,
    /// Whether a container's devices talk to each other, so that they are placed close together
    /// unless the config says otherwise.
    pub place_near: bool,
    /// A variable by which its resources hand devices over, if all use the same.
    pub list_variable: Option<ListVariable>,
    /// The events that prompt a scan. A timer does too.
    pub triggers: Vec<Trigger>,
    /// Whether it has [`Backend::PREPARE`](crate::Backend::PREPARE). The SDK sets this.
    pub prepares: bool,
}

/// An option or an attribute.
///
/// ```
/// use devplug_sdk::{Field, Kind};
///
/// let mode = Field::new("mode", Kind::String, "How the card runs.").one_of(["fast", "safe"]);
/// assert!(mode.covers("mode"));
/// assert!(Field::new("port.*", Kind::Boolean, "Whether a port is up.").covers("port.a"));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Its name. `property.*` stands for every name that starts with `property.`.
    pub name: String,
    /// The type of its value, or of each item.
    pub kind: Kind,
    /// How many values it has.
    pub shape: Shape,
    /// All the strings that it can hold. With none, any.
    pub choices: Vec<String>,
    /// One sentence for the reference.
    pub help: String,
}

/// How many values a field has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    /// One.
    One,
    /// Any number.
    List,
    /// An option that is a table, or tables within a table, with the type of each level's keys.
    Table(Vec<Kind>),
}

impl Field {
    /// A field with one value.
    pub fn new(name: &str, kind: Kind, help: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            shape: Shape::One,
            choices: Vec::new(),
            help: help.to_owned(),
        }
    }

    /// A field with any number of values.
    pub fn list(name: &str, kind: Kind, help: &str) -> Self {
        Self { shape: Shape::List, ..Self::new(name, kind, help) }
    }

    /// An option that is a table. See [`Shape::Table`].
    pub fn table(name: &str, keys: &[Kind], kind: Kind, help: &str) -> Self {
        Self { shape: Shape::Table(keys.into()), ..Self::new(name, kind, help) }
    }

    /// Limits it to these strings, so that a typo in the config is an error.
    #[must_use]
    pub fn one_of<'a>(self, choices: impl IntoIterator<Item = &'a str>) -> Self {
        Self { choices: choices.into_iter().map(str::to_owned).collect(), ..self }
    }

    /// Whether `name` is this field, or one of its family.
    pub fn covers(&self, name: &str) -> bool {
        name::covers(&self.name, name)
    }
}

/// A test that the backend makes of each device. See [`Finding`](crate::Finding).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    /// What a resource's `ignore` calls it.
    pub name: String,
    /// One sentence for the reference.
    pub help: String,
}

impl Check {
    /// A check of this name.
    pub fn new(name: &str, help: &str) -> Self {
        Self { name: name.to_owned(), help: help.to_owned() }
    }
}

/// The kubelet keeps one value of a variable that two resources give a container. With this the
/// core can warn of a config that depends on both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListVariable {
    /// The variable.
    pub name: String,
    /// The resource option that chooses how devices are handed over.
    pub option: String,
    /// The values of that option which, like CDI, do not depend on the variable.
    pub alternatives: Vec<String>,
}

/// A resource that needs no config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DefaultResource {
    /// Its name, which may hold `{attribute}`.
    pub name: String,
    /// The values that a device's attributes must have.
    pub matches: Vec<(String, Value)>,
}

impl DefaultResource {
    /// One that takes every device that is left.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), matches: Vec::new() }
    }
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
    /// Changes to the default routes, or to the bonds, bridges and VLANs that they may run over.
    Routes,
}

impl Trigger {
    /// Whether `event` belongs to this class.
    pub fn fires(&self, event: &Event) -> bool {
        match (self, event) {
            (Self::Subsystem(name), Event::Uevent(keys)) => keys.get("SUBSYSTEM") == Some(name),
            (Self::Nodes, Event::Uevent(keys)) => keys.contains_key("DEVNAME"),
            (Self::Links, Event::Link(_)) | (Self::Routes, Event::Routes) => true,
            _ => false,
        }
    }
}
