//! This module checks the filters of `devplugd devices`. A name that nothing has is an error,
//! because an empty table would look like missing hardware.

use devplug_config::most_similar;
use devplug_inventory::Pattern;
use devplug_sdk::{Kind, text};

use crate::backend::BackendView;
use crate::device::DeviceView;
use crate::query::Query;
use crate::snapshot::NodeSnapshot;
use crate::words::some_of;

/// The devices to show. Each part of the filter that is not empty must accept a device.
pub struct Filter<'a> {
    backends: Vec<&'a BackendView>,
    pub(crate) resources: Names,
    queries: Vec<Query<'a>>,
}

/// The names or globs that were given for one flag.
pub(crate) struct Names(Vec<Pattern>);

impl<'a> Filter<'a> {
    /// Returns the filter for devices of any of `backends`, in any of `resources`, that fit all of
    /// `matches`.
    pub fn new(
        node: &'a NodeSnapshot,
        backends: &[String],
        resources: &[String],
        matches: &[String],
    ) -> Result<Self, String> {
        let all = node.backends.iter().map(|(view, _)| view);
        let known = Vec::from_iter(all.clone().map(|view| view.config.name.clone()));
        let names = Names::new(backends, &known, "the config has no backend")?;
        let backends = Vec::from_iter(all.filter(|view| names.accepts(&view.config.name)));
        let queries = matches.iter().map(|text| Query::parse(text, &backends));
        Ok(Self {
            resources: Names::new(
                resources,
                &node.resource_names(),
                "the config makes no resource",
            )?,
            queries: queries.collect::<Result<_, _>>()?,
            backends,
        })
    }

    pub(crate) fn accepts_backend(&self, name: &str) -> bool {
        self.backends.iter().any(|view| view.config.name == name)
    }

    pub(crate) fn accepts(&self, view: &DeviceView) -> bool {
        let resource = view.listed().map(|listed| listed.resource.name.as_str());
        self.accepts_backend(view.backend_name())
            && resource.map_or(self.resources.is_empty(), |name| self.resources.accepts(name))
            && self.queries.iter().all(|query| query.matches(view))
    }

    pub(crate) fn has_attributes(&self) -> bool {
        !self.queries.is_empty()
    }
}

impl Names {
    /// Parses `given`, each of which must match one of `known`. `lack` begins the error.
    pub(crate) fn new(given: &[String], known: &[String], lack: &str) -> Result<Self, String> {
        let known = Vec::from_iter(known.iter().map(String::as_str));
        let parse = |name: &String| {
            let pattern = Pattern::parse(Kind::String, name).map_err(|error| error.to_string())?;
            if known.iter().any(|one| pattern.matches(&(*one).into())) {
                return Ok(pattern);
            }
            let full_name = known.iter().copied().find(|one| one.rsplit('/').next() == Some(name));
            let hint = match full_name.or_else(|| most_similar(name, &known, 0.7)) {
                Some(similar) => format!("; did you mean {similar}?"),
                None if known.is_empty() => String::new(),
                None => format!("; choose from {}", some_of(known.iter().copied())),
            };
            Err(format!("{lack} {:?}{hint}", text::abridge(name, 80)))
        };
        given.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn accepts(&self, name: &str) -> bool {
        self.is_empty() || self.0.iter().any(|pattern| pattern.matches(&name.into()))
    }
}
