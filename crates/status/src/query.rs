//! This module selects devices by attributes that are given on the command line.

use std::collections::{BTreeMap, BTreeSet};

use devplug_config::parse_query;
use devplug_inventory::{Condition, Selector};
use devplug_sdk::{Field, text};

use crate::backend::BackendView;
use crate::device::DeviceView;

/// A `match`, as each backend reads it. A backend that lacks one of its attributes has no device
/// that matches.
pub(crate) struct Query<'a>(BTreeMap<&'a str, Selector>);

impl<'a> Query<'a> {
    /// Reads `text`, which must be valid for at least one of `backends`.
    pub(crate) fn parse(text: &str, backends: &[&'a BackendView]) -> Result<Self, String> {
        let fields = |backend: &&'a BackendView| -> &'a [Field] {
            backend.config.description.as_ref().map_or(&[], |known| &known.attributes)
        };
        let selectors = BTreeMap::from_iter(backends.iter().filter_map(|backend| {
            Some((backend.config.name.as_str(), parse_query(text, fields(backend)).ok()?))
        }));
        if selectors.is_empty() {
            let all = Vec::from_iter(backends.iter().flat_map(fields).cloned());
            let cause = parse_query(text, &all).err();
            let cause = cause.as_deref().unwrap_or("no backend has all of these attributes");
            return Err(format!("cannot match by `{}`: {cause}", text::abridge(text, 80)));
        }
        Ok(Self(selectors))
    }

    pub(crate) fn matches(&self, view: &DeviceView) -> bool {
        let is_met = |Condition { attribute, patterns }: &Condition| {
            view.attribute(attribute)
                .is_some_and(|value| patterns.iter().any(|one| one.matches(value)))
        };
        let tables = self.0.get(view.backend_name());
        tables.is_some_and(|Selector(tables)| tables.iter().any(|table| table.iter().all(is_met)))
    }

    /// Returns the names of the attributes that are tested.
    pub(crate) fn attributes(&self) -> BTreeSet<&str> {
        let conditions = self.0.values().flat_map(|Selector(tables)| tables).flatten();
        conditions.map(|condition| condition.attribute.as_str()).collect()
    }
}
