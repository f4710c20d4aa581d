//! This module reads JSON as Go programs do, with keys in any case and `null` for what is not set.
//! It also accepts the trailing commas and comments that people write. Each value keeps its
//! position in the file, so that a problem can point at it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use devplug_config::Problem;
use devplug_sdk::text::abridge;
use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use crate::problems::Problems;

pub(crate) fn parse(text: &str) -> Result<Value<'_>, Problem> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let problem =
            Problem::new(Some(span(&error.range())), format!("this is not JSON: {}", error.kind()));
        problem.with_paste_help(text)
    })?;
    parsed.value.ok_or_else(|| Problem::new(None, "the file is empty"))
}

fn span(ranged: &impl Ranged) -> Range<usize> {
    ranged.start()..ranged.end()
}

/// A JSON value with its position in the file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Json<'a>(pub(crate) &'a Value<'a>);

/// A JSON object, split into the known members that are not `null` and all the unknown members.
pub(crate) struct Object<'a> {
    members: BTreeMap<&'static str, Json<'a>>,
    pub(crate) unknown_members: Vec<Member<'a>>,
}

/// One key of a JSON object, with its value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Member<'a>(&'a ObjectProp<'a>);

impl<'a> Json<'a> {
    pub(crate) fn problem(self, message: impl Display) -> Problem {
        Problem::new(Some(span(self.0)), message)
    }

    pub(crate) fn span(self) -> Range<usize> {
        span(self.0)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.as_null_keyword().is_some()
    }

    /// Returns whether this is a zero value, which Go writes for a field that nobody set.
    pub(crate) fn is_zero(self) -> bool {
        match self.0 {
            Value::NullKeyword(_) => true,
            Value::BooleanLit(flag) => !flag.value,
            Value::StringLit(text) => text.value.is_empty(),
            Value::Array(list) => list.elements.is_empty(),
            Value::NumberLit(_) | Value::Object(_) => false,
        }
    }

    pub(crate) fn members(self) -> Result<impl Iterator<Item = Member<'a>>, Problem> {
        let object = self.0.as_object().ok_or_else(|| self.problem("expected an object here"))?;
        Ok(object.properties.iter().map(Member))
    }

    /// Reads an object whose expected keys are `known`.
    pub(crate) fn object(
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
    pub(crate) fn list(self) -> Option<Vec<Self>> {
        Some(self.0.as_array()?.elements.iter().map(Self).collect())
    }

    /// Returns the items of a list. Any other value counts as a list of one item, with a warning.
    pub(crate) fn items(self, problems: &mut Problems) -> Vec<Self> {
        self.list().unwrap_or_else(|| {
            problems.warn(self.problem("this should be a list; it is read as a list of one"));
            vec![self]
        })
    }

    pub(crate) fn text(self, problems: &mut Problems) -> Result<&'a str, Problem> {
        let bare = match self.0 {
            Value::StringLit(text) => return Ok(&text.value),
            Value::NumberLit(number) => number.value,
            Value::BooleanLit(flag) => {
                if flag.value {
                    "true"
                } else {
                    "false"
                }
            }
            _ => return Err(self.problem("expected a string here")),
        };
        problems.warn(self.problem("this should be in quotes; it is read as if it were"));
        Ok(bare)
    }

    pub(crate) fn integer(self, problems: &mut Problems) -> Result<u32, Problem> {
        let bare = self.0.as_number_lit().map(|number| number.value);
        let text = bare.or(self.0.as_string_lit().map(|text| &*text.value));
        let number = text.and_then(|text| text.strip_suffix(".0").unwrap_or(text).parse().ok());
        let number = number.ok_or_else(|| self.problem("expected a whole number here"))?;
        if bare.is_none() {
            problems.warn(self.problem("this should have no quotes; it is read as if it had none"));
        }
        Ok(number)
    }

    pub(crate) fn boolean(self, problems: &mut Problems) -> Result<bool, Problem> {
        if let Value::BooleanLit(flag) = self.0 {
            return Ok(flag.value);
        }
        let quoted = self.0.as_string_lit().and_then(|text| text.value.to_lowercase().parse().ok());
        let flag = quoted.ok_or_else(|| self.problem("expected `true` or `false` here"))?;
        problems.warn(self.problem("this should have no quotes; it is read as if it had none"));
        Ok(flag)
    }
}

impl<'a> Object<'a> {
    pub(crate) fn get(&self, key: &str) -> Option<Json<'a>> {
        self.members.get(key).copied()
    }

    /// Returns the value of `key` unless it is an empty list. An empty string is returned, because
    /// `""` in place of a list is a mistake and does not mean an empty list.
    pub(crate) fn get_non_empty(&self, key: &str) -> Option<Json<'a>> {
        self.get(key).filter(|value| value.list().is_none_or(|items| !items.is_empty()))
    }

    /// Returns the value of `key` unless it is a zero value in Go.
    pub(crate) fn get_non_zero(&self, key: &str) -> Option<Json<'a>> {
        self.get(key).filter(|value| !value.is_zero())
    }

    pub(crate) fn flag(&self, key: &str, problems: &mut Problems) -> Result<bool, Problem> {
        self.get(key).map_or(Ok(false), |value| value.boolean(problems))
    }
}

impl<'a> Member<'a> {
    pub(crate) fn name(self) -> &'a str {
        self.0.name.as_str()
    }

    pub(crate) fn is(self, key: &str) -> bool {
        self.name().eq_ignore_ascii_case(key)
    }

    /// Returns whether the member's name looks like a typo of one of `keys`.
    pub(crate) fn is_typo_of(self, keys: &[&str]) -> bool {
        let name = abridge(self.name(), 60).to_lowercase();
        keys.iter()
            .any(|key| strsim::normalized_damerau_levenshtein(&name, &key.to_lowercase()) >= 0.7)
    }

    pub(crate) fn value(self) -> Json<'a> {
        Json(&self.0.value)
    }

    pub(crate) fn problem(self, message: impl Display) -> Problem {
        Problem::new(Some(span(&self.0.name)), message)
    }

    /// Returns the problem that the member's name is not in `known`. `what` is the kind of name,
    /// such as "key".
    pub(crate) fn unknown(self, what: &str, known: &[&str]) -> Problem {
        Problem::unknown(span(&self.0.name), what, self.name(), known)
    }
}
