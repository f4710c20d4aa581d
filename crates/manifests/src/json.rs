//! This module reads typed values from a tree as Go programs read JSON, with keys in any case and
//! `null` for what is not set. Each value keeps its position, so that a problem can point at it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use devplug_config::Problem;
use devplug_sdk::text::abridge;

use crate::problems::Problems;
use crate::tree::{Node, Pair, Value};

/// A value of a plugin's config.
#[derive(Debug, Clone, Copy)]
pub struct Json<'a>(pub &'a Node);

/// A JSON object, split into the known members that are not `null` and all the unknown members.
pub struct Object<'a> {
    members: BTreeMap<&'static str, Json<'a>>,
    /// The members whose keys are not among the known ones.
    pub unknown_members: Vec<Member<'a>>,
}

/// One key of a JSON object, with its value.
#[derive(Debug, Clone, Copy)]
pub struct Member<'a>(&'a Pair);

impl<'a> Json<'a> {
    /// Returns a problem at this value.
    pub fn problem(self, message: impl Display) -> Problem {
        self.0.problem(message)
    }

    /// Returns the value's position.
    pub fn span(self) -> Range<usize> {
        self.0.span.clone()
    }

    /// Returns whether this is `null`.
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Returns whether this is a zero value, which Go writes for a field that nobody set.
    pub fn is_zero(self) -> bool {
        match &self.0.value {
            Value::Null => true,
            Value::Boolean(flag) => !flag,
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Number(_) | Value::Map(_) => false,
        }
    }

    /// Returns the members of an object, and refuses any other value.
    pub fn members(self) -> Result<impl Iterator<Item = Member<'a>>, Problem> {
        match &self.0.value {
            Value::Map(pairs) => Ok(pairs.iter().map(Member)),
            _ => Err(self.problem("expected an object here")),
        }
    }

    /// Refuses a value that has none of the `keys` at the top of a plugin's config, unless it is
    /// empty.
    pub fn check_is_config(self, keys: &[&str]) -> Result<(), Problem> {
        let not_config = |problem: Problem| problem.with_detail("this is not the plugin's config");
        let members = Vec::from_iter(self.members().map_err(not_config)?);
        let is_known = |member: &Member| keys.iter().any(|key| member.is(key));
        match members.first() {
            Some(first) if !members.iter().any(is_known) => {
                Err(not_config(first.unknown("key", keys)))
            }
            _ => Ok(()),
        }
    }

    /// Returns the problem that a tool was meant to replace a part of this string.
    pub fn placeholder(self) -> Option<Problem> {
        let text = self.0.scalar()?;
        ["${", "$(", "{{"].iter().any(|start| text.contains(start)).then(|| {
            self.problem("this has a template's placeholder, so it matches no device")
                .help("write the value in its place, or import the object as the cluster has it")
        })
    }

    /// Reads an object whose expected keys are `known`.
    pub fn object(
        self,
        known: &[&'static str],
        problems: &mut Problems,
    ) -> Result<Object<'a>, Problem> {
        let mut object = Object { members: BTreeMap::new(), unknown_members: Vec::new() };
        for member in self.members()? {
            match known.iter().find(|key| member.is(key)) {
                None => object.unknown_members.push(member),
                Some(_) if member.value().is_null() => {}
                Some(key) => {
                    if object.members.insert(key, member.value()).is_some() {
                        problems.warn(
                            member.problem(format!("`{key}` is here twice; this one counts")),
                        );
                    }
                }
            }
        }
        Ok(object)
    }

    /// Returns the items of a list, or `None` for any other value.
    pub fn list(self) -> Option<Vec<Self>> {
        matches!(self.0.value, Value::List(_)).then(|| self.0.items().iter().map(Self).collect())
    }

    /// Returns the items of a list. Any other value counts as a list of one item, with a warning.
    pub fn items(self, problems: &mut Problems) -> Vec<Self> {
        self.list().unwrap_or_else(|| {
            problems.warn(self.problem("this should be a list; it is read as a list of one"));
            vec![self]
        })
    }

    fn is_quoted(self) -> bool {
        matches!(self.0.value, Value::Text(_))
    }

    /// Reads a string. A number or a boolean counts as one, with a warning.
    pub fn text(self, problems: &mut Problems) -> Result<&'a str, Problem> {
        let text = self.0.scalar().ok_or_else(|| self.problem("expected a string here"))?;
        if !self.is_quoted() {
            problems.warn(self.problem("this should be in quotes; it is read as if it were"));
        }
        Ok(text)
    }

    /// Reads a whole number. One in quotes counts, with a warning.
    pub fn integer(self, problems: &mut Problems) -> Result<u32, Problem> {
        let text = self.0.scalar().map(|text| text.strip_suffix(".0").unwrap_or(text));
        self.unquoted(text.and_then(|text| text.parse().ok()), "a whole number", problems)
    }

    /// Reads a boolean. One in quotes counts, with a warning.
    pub fn boolean(self, problems: &mut Problems) -> Result<bool, Problem> {
        let flag = self.0.scalar().and_then(|text| text.to_lowercase().parse().ok());
        self.unquoted(flag, "`true` or `false`", problems)
    }

    fn unquoted<T>(
        self,
        value: Option<T>,
        what: &str,
        problems: &mut Problems,
    ) -> Result<T, Problem> {
        let value = value.ok_or_else(|| self.problem(format!("expected {what} here")))?;
        if self.is_quoted() {
            problems.warn(self.problem("this should have no quotes; it is read as if it had none"));
        }
        Ok(value)
    }

    /// Returns the index of this string in `names`.
    pub fn choice(self, names: &[&str], problems: &mut Problems) -> Result<usize, Problem> {
        let text = self.text(problems)?;
        let index = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
        let index =
            index.ok_or_else(|| self.problem(format!("use one of `{}`", names.join("`, `"))))?;
        if names[index] != text {
            problems.warn(self.problem(misread_warning(format!("{:?}", names[index]))));
        }
        Ok(index)
    }
}

/// Returns the warning that a value has a `meaning` which the other plugin does not see.
pub fn misread_warning(meaning: impl Display) -> String {
    format!("the other plugin misreads this; here it means {meaning}")
}

impl<'a> Object<'a> {
    /// Returns the value of a known key, unless it is `null`.
    pub fn get(&self, key: &str) -> Option<Json<'a>> {
        self.members.get(key).copied()
    }

    /// Returns the value of `key` unless it is an empty list. An empty string is returned, because
    /// `""` in place of a list is a mistake and does not mean an empty list.
    pub fn get_non_empty(&self, key: &str) -> Option<Json<'a>> {
        self.get(key).filter(|value| value.list().is_none_or(|items| !items.is_empty()))
    }

    /// Returns the value of `key` unless it is a zero value in Go.
    pub fn get_non_zero(&self, key: &str) -> Option<Json<'a>> {
        self.get(key).filter(|value| !value.is_zero())
    }

    /// Reads a boolean that is false unless it is set.
    pub fn flag(&self, key: &str, problems: &mut Problems) -> Result<bool, Problem> {
        self.get(key).map_or(Ok(false), |value| value.boolean(problems))
    }
}

impl<'a> Member<'a> {
    /// Returns the key as it is written.
    pub fn name(self) -> &'a str {
        &self.0.key
    }

    /// Returns whether the key is `key`, in any case.
    pub fn is(self, key: &str) -> bool {
        self.name().eq_ignore_ascii_case(key)
    }

    /// Returns whether the member's name looks like a typo of one of `keys`.
    pub fn is_typo_of(self, keys: &[&str]) -> bool {
        let name = abridge(self.name(), 60).to_lowercase();
        keys.iter()
            .any(|key| strsim::normalized_damerau_levenshtein(&name, &key.to_lowercase()) >= 0.7)
    }

    /// Returns the member's value.
    pub fn value(self) -> Json<'a> {
        Json(&self.0.value)
    }

    /// Returns a problem at the key.
    pub fn problem(self, message: impl Display) -> Problem {
        Problem::new(Some(self.0.key_span.clone()), message)
    }

    /// Returns the problem that the member's name is not in `known`. `what` is the kind of name,
    /// such as "key".
    pub fn unknown(self, what: &str, known: &[&str]) -> Problem {
        Problem::unknown(self.0.key_span.clone(), what, self.name(), known)
    }
}
