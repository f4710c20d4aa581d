//! This module defines what a backend says about itself without touching hardware.

use crate::name;
use crate::scan::Event;
use crate::value::{Kind, Value};

/// A description has all that the daemon needs in order to check a config and to know when to scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Description {
    /// The keys of `[backend.NAME]`.
    pub options: Vec<Field>,
    /// The keys of a resource's `options`.
    pub resource_options: Vec<Field>,
    /// The attributes that the backend's devices may have.
    pub attributes: Vec<Field>,
    /// The checks behind the backend's findings, which a resource can turn off.
    pub checks: Vec<Check>,
    /// The resources that the backend offers when the config names none for it.
    pub default_resources: Vec<DefaultResource>,
    /// The reason why a resource must have a `match`, if taking every device would be dangerous.
    pub match_required: Option<String>,
    /// Whether a container's devices talk to each other, so that they are placed close together
    /// unless the config says otherwise.
    pub place_near: bool,
    /// The environment variable through which the backend's resources grant devices, if they all
    /// use the same one.
    pub list_variable: Option<ListVariable>,
    /// The events that trigger a scan. A timer also triggers scans.
    pub triggers: Vec<Trigger>,
    /// Whether the backend has [`Backend::PREPARE`](crate::Backend::PREPARE). The SDK sets this.
    pub prepares: bool,
}

/// The declaration of an option or an attribute.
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
    /// The name of the field. `property.*` stands for every name that starts with `property.`.
    pub name: String,
    /// The type of the field's value, or of each item.
    pub kind: Kind,
    /// The number of values that the field has.
    pub shape: Shape,
    /// The strings that the field accepts. If the list is empty, it accepts any.
    pub choices: Vec<String>,
    /// One sentence that describes the field in the config reference.
    pub help: String,
}

/// The number of values that a field has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    /// The field has one value.
    One,
    /// The field has any number of values.
    List,
    /// The field is an option that is a table, or tables within a table. The list has the type of
    /// each level's keys.
    Table(Vec<Kind>),
}

impl Field {
    /// Creates a field with one value.
    pub fn new(name: &str, kind: Kind, help: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            shape: Shape::One,
            choices: Vec::new(),
            help: help.to_owned(),
        }
    }

    /// Creates a field with any number of values.
    pub fn list(name: &str, kind: Kind, help: &str) -> Self {
        Self { shape: Shape::List, ..Self::new(name, kind, help) }
    }

    /// Creates an option that is a table. See [`Shape::Table`].
    pub fn table(name: &str, keys: &[Kind], kind: Kind, help: &str) -> Self {
        Self { shape: Shape::Table(keys.into()), ..Self::new(name, kind, help) }
    }

    /// Declares an option that is a list of tables with these `keys`, of which each table must have
    /// the `required` ones. If only one is required, its value alone may stand for a table.
    /// The option's value is a [`Value::List`] of [`Value::Table`]s.
    ///
    /// ```
    /// use devplug_sdk::{Field, Kind};
    ///
    /// let keys = [Field::new("port", Kind::Integer, "The port's number.")];
    /// let fields = Field::tables("lane", "The card's lanes.", keys, &["port"]);
    /// assert_eq!(fields[0].tables_name(), Some("lane"));
    /// assert_eq!(fields[1].name, "lane.port");
    /// ```
    pub fn tables(
        name: &str,
        help: &str,
        keys: impl IntoIterator<Item = Self>,
        required: &[&str],
    ) -> Vec<Self> {
        let list = Self::list(&format!("{name}.*"), Kind::String, help);
        let keys = keys.into_iter().map(|key| Self { name: format!("{name}.{}", key.name), ..key });
        std::iter::once(list.one_of(required.iter().copied())).chain(keys).collect()
    }

    /// Returns the option's name, if this is the first field of [`Field::tables`]. Its `choices` are
    /// then the required keys.
    pub fn tables_name(&self) -> Option<&str> {
        self.name.strip_suffix(".*").filter(|_| self.shape == Shape::List)
    }

    /// Limits the field to these strings, so that a typo in the config is an error.
    #[must_use]
    pub fn one_of<'a>(self, choices: impl IntoIterator<Item = &'a str>) -> Self {
        Self { choices: choices.into_iter().map(str::to_owned).collect(), ..self }
    }

    /// Returns whether `name` is this field's name, or matches it if that ends in `*`.
    pub fn covers(&self, name: &str) -> bool {
        name::covers(&self.name, name)
    }
}

/// A test that the backend makes of each device. See [`Finding`](crate::Finding).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    /// The name by which a resource's `ignore` refers to the check.
    pub name: String,
    /// One sentence that describes the check in the config reference.
    pub help: String,
}

impl Check {
    /// Creates a check with this name.
    pub fn new(name: &str, help: &str) -> Self {
        Self { name: name.to_owned(), help: help.to_owned() }
    }
}

/// An environment variable that lists a container's devices. If two resources set it for one
/// container, the kubelet keeps only one value. This declaration lets the daemon warn of a config
/// that depends on both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListVariable {
    /// The name of the environment variable.
    pub name: String,
    /// The resource option that chooses how devices are granted.
    pub option: String,
    /// The values of that option which, like CDI, do not depend on the environment variable.
    pub alternatives: Vec<String>,
}

/// A resource that needs no config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DefaultResource {
    /// The name of the resource, which may contain placeholders such as `{attribute}`.
    pub name: String,
    /// The values that a device's attributes must have.
    pub matches: Vec<(String, Value)>,
}

impl DefaultResource {
    /// Creates a resource that takes every remaining device.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), matches: Vec::new() }
    }
}

/// A class of events that triggers a scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trigger {
    /// This matches the uevents of one subsystem, such as `pci`.
    Subsystem(String),
    /// This matches the uevents of any device with a device file.
    Nodes,
    /// This matches changes to hardware network interfaces. Pods' veths do not count.
    Links,
    /// This matches changes to the default routes, or to the bonds, bridges and VLANs that they may
    /// run over.
    Routes,
}

impl Trigger {
    /// Returns whether `event` belongs to this class.
    pub fn fires(&self, event: &Event) -> bool {
        match (self, event) {
            (Self::Subsystem(name), Event::Uevent(keys)) => keys.get("SUBSYSTEM") == Some(name),
            (Self::Nodes, Event::Uevent(keys)) => keys.contains_key("DEVNAME"),
            (Self::Links, Event::Link(_)) | (Self::Routes, Event::Routes) => true,
            _ => false,
        }
    }
}
