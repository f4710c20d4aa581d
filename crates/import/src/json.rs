//! Reads JSON as Go programs do, and as people write it: keys in any case, `null` for what is not
//! set, trailing commas and comments. Each value remembers where it stands.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use crate::problems::Problems;
use devplug_config::Problem;

pub(crate) fn parse(text: &str) -> Result<Value<'_>, Problem> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = parse_to_ast(text, &CollectOptions::default(), &options).map_err(|error| {
        let problem =
            Problem::new(Some(span(&error.range())), format!("this is not JSON: {}", error.kind()));
        problem.with_paste_help(text)
    })?;
    parsed.value.ok_or_else(|| Problem::new(None, "the file is empty"))
}

fn span(place: &impl Ranged) -> Range<usize> {
    place.start()..place.end()
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Json<'a>(pub(crate) &'a Value<'a>);

/// The known members of an object that are set, and all the unknown ones.
pub(crate) struct Object<'a> {
    members: BTreeMap<&'static str, Json<'a>>,
    pub(crate) strangers: Vec<Member<'a>>,
}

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

    /// Whether it is what Go writes for a field that nobody set.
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

    pub(crate) fn object(
        self,
        known: &[&'static str],
        problems: &mut Problems,
    ) -> Result<Object<'a>, Problem> {
        let mut object = Object { members: BTreeMap::new(), strangers: Vec::new() };
        for member in self.members()? {
            match known.iter().find(|key| member.is(key)) {
                None => object.strangers.push(member),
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

    /// The items of a list, or `None` for any other value.
    pub(crate) fn list(self) -> Option<Vec<Self>> {
        Some(self.0.as_array()?.elements.iter().map(Self).collect())
    }

    /// The items of a list. Any other value stands for a list of one.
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

    /// A list with items, or any other value: `""` for a list is a mistake, and no empty list.
    pub(crate) fn filled(&self, key: &str) -> Option<Json<'a>> {
        self.get(key).filter(|value| value.list().is_none_or(|items| !items.is_empty()))
    }

    /// A member that is not Go's zero.
    pub(crate) fn given(&self, key: &str) -> Option<Json<'a>> {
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

    /// Whether its name is a slip of the hand for one of `keys`.
    pub(crate) fn is_near(self, keys: &[&str]) -> bool {
        let name = devplug_sdk::text::abridge(self.name(), 60).to_lowercase();
        keys.iter()
            .any(|key| strsim::normalized_damerau_levenshtein(&name, &key.to_lowercase()) >= 0.7)
    }

    pub(crate) fn value(self) -> Json<'a> {
        Json(&self.0.value)
    }

    pub(crate) fn problem(self, message: impl Display) -> Problem {
        Problem::new(Some(span(&self.0.name)), message)
    }

    /// Its name is not one of the `known` names for a `what`.
    pub(crate) fn unknown(self, what: &str, known: &[&str]) -> Problem {
        Problem::unknown(span(&self.0.name), what, self.name(), known)
    }
}
