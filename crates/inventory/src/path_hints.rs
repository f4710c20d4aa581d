//! This module finds the paths in a selector that match no device, such as a directory or a file
//! that does not exist.

use devplug_matching::{Condition, Pattern};
use devplug_sdk::{Field, Kind};

use crate::entry::Entry;
use crate::offers::Offers;

/// A path in an entry that cannot match as it is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathHint {
    /// The path.
    pub path: String,
    /// What the path is.
    pub message: String,
    /// What to write instead.
    pub help: String,
}

impl Entry {
    /// Returns whether `match` or `exclude` tests a path. `attributes` are those of the backend.
    pub fn selects_by_path(&self, attributes: &[Field]) -> bool {
        self.path_patterns(attributes).next().is_some()
    }

    /// Returns a hint for each path that would match a device of `offers` if it were written in
    /// another way.
    pub fn path_hints(&self, attributes: &[Field], offers: &Offers) -> Vec<PathHint> {
        let matches_some = |field: &Field, pattern: &Pattern| {
            offers.values_of(&field.name).any(|value| pattern.matches(value))
        };
        let hint = |(own, pattern): (&Field, &Pattern)| {
            let path = pattern.text()?.to_owned();
            let others = attributes.iter().filter(|field| field.kind == Kind::Path);
            let fields = || [own].into_iter().chain(others.clone());
            let (message, help) = match fields().find(|field| matches_some(field, pattern)) {
                Some(field) if field == own => return None,
                Some(Field { name, .. }) => (
                    format!("{path} is a device's `{name}`, and not its `{}`", own.name),
                    format!("write `{name} = {path:?}`"),
                ),
                None => {
                    let below = format!("{path}/*");
                    let pattern = Pattern::parse(Kind::Path, &below).ok()?;
                    let Field { name, help, .. } = fields().find(|f| matches_some(f, &pattern))?;
                    let fix = format!("for the files in it, write `{name} = {below:?}`");
                    (format!("{path} is a directory"), format!("{fix} (`{name}`: {help})"))
                }
            };
            Some(PathHint { path, message, help })
        };
        self.path_patterns(attributes).filter_map(hint).collect()
    }

    /// Returns an attribute and a path that no device of `offers` has, if each table of `match` asks
    /// for such a path. Other devices are then no closer to matching than any.
    pub fn absent_path(&self, attributes: &[Field], offers: &Offers) -> Option<(&str, &str)> {
        let is_absent = |Condition { attribute, patterns }: &&Condition| {
            attributes.iter().any(|field| field.kind == Kind::Path && field.name == *attribute)
                && !offers
                    .values_of(attribute)
                    .any(|value| patterns.iter().any(|p| p.matches(value)))
        };
        let tables = self.matches.as_ref()?.0.iter();
        let absent: Vec<&Condition> =
            tables.map(|table| table.iter().find(is_absent)).collect::<Option<_>>()?;
        let Condition { attribute, patterns } = absent.first()?;
        Some((attribute, patterns.first()?.text()?))
    }

    fn path_patterns<'a>(
        &'a self,
        attributes: &'a [Field],
    ) -> impl Iterator<Item = (&'a Field, &'a Pattern)> {
        let tables = self.matches.iter().chain(&self.exclude).flat_map(|selector| &selector.0);
        tables.flatten().flat_map(|condition| {
            let is_path = |f: &&Field| f.kind == Kind::Path && f.name == condition.attribute;
            let field = attributes.iter().find(is_path);
            condition.patterns.iter().filter_map(move |pattern| Some((field?, pattern)))
        })
    }
}
