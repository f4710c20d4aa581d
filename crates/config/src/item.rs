//! This module reads typed values from TOML. Each value keeps its position in the file, so that a
//! problem can point at it.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use devplug_sdk::{Field, Invalid, Kind, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::problem::Problem;

/// A TOML value in the config file.
#[derive(Clone, Copy)]
pub(crate) struct Item<'a> {
    value: &'a Spanned<DeValue<'a>>,
    source: &'a str,
}

/// A TOML table in the config file. Its keys keep the order that they have in the file.
pub(crate) struct Table<'a> {
    table: &'a DeTable<'a>,
    span: Range<usize>,
    source: &'a str,
}

pub(crate) type SpannedKey<'a> = Spanned<&'a str>;

impl<'a> Item<'a> {
    pub(crate) fn span(self) -> Range<usize> {
        self.value.span()
    }

    pub(crate) fn problem(self, message: impl Display) -> Problem {
        Problem::new(Some(self.span()), message)
    }

    fn expected(self, what: &str) -> Problem {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.problem(format!("expected {what}, but this is {article} {found}"))
    }

    pub(crate) fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub(crate) fn table(self) -> Result<Table<'a>, Problem> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(Table::new(table, self.span(), self.source))
    }

    /// Returns the items of an array. Any other value counts as a list of one item.
    pub(crate) fn items(self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    pub(crate) fn string(self) -> Result<&'a str, Problem> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("a string"))
    }

    pub(crate) fn parse<T: FromStr<Err = Invalid>>(self) -> Result<T, Problem> {
        self.string()?.parse().map_err(|error| self.problem(error))
    }

    /// Returns a single value as text for `kind` to parse. A number without quotes is taken as it
    /// was written, so that `vendor = 8086` is a hex ID and `8.10` is not `8.1`.
    pub(crate) fn text(self, kind: Kind) -> Result<Cow<'a, str>, Problem> {
        match (self.value.get_ref(), kind) {
            (DeValue::String(text), _) => Ok(Cow::Borrowed(text)),
            (DeValue::Integer(number), Kind::Integer | Kind::Size) => {
                let number = i64::from_str_radix(number.as_str(), number.radix());
                Ok(number.map_err(|_| self.problem("this number is too large"))?.to_string().into())
            }
            (DeValue::Array(_) | DeValue::Table(_), _) => Err(self.expected("a single value")),
            _ => Ok(self.source.get(self.span()).unwrap_or_default().into()),
        }
    }

    pub(crate) fn value(self, kind: Kind) -> Result<Value, Problem> {
        kind.parse(&self.text(kind)?).map_err(|error| self.problem(error))
    }

    pub(crate) fn integer(self) -> Result<i64, Problem> {
        self.value(Kind::Integer)?.as_integer().ok_or_else(|| self.expected("a whole number"))
    }

    /// Returns the index of this string in `choices`. `what` names the kind of value in the error.
    pub(crate) fn choice(self, what: &str, choices: &[impl AsRef<str>]) -> Result<usize, Problem> {
        let (text, known) = (self.text(Kind::String)?, choices.iter().map(AsRef::as_ref));
        let unknown = || Problem::unknown(self.span(), what, &text, &Vec::from_iter(known.clone()));
        known.clone().position(|choice| choice == text).ok_or_else(unknown)
    }

    /// Refuses a value that is not among the field's choices, if it has any.
    pub(crate) fn check_choice(self, field: &Field) -> Result<(), Problem> {
        if field.choices.is_empty() {
            Ok(())
        } else {
            self.choice("value", &field.choices).map(drop)
        }
    }

    pub(crate) fn boolean(self) -> Result<bool, Problem> {
        Ok(self.value(Kind::Boolean)? == Value::Boolean(true))
    }
}

impl<'a> Table<'a> {
    pub(crate) fn new(table: &'a DeTable<'a>, span: Range<usize>, source: &'a str) -> Self {
        Self { table, span, source }
    }

    pub(crate) fn problem(&self, message: impl Display) -> Problem {
        Problem::new(Some(self.span.clone()), message)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SpannedKey<'a>, Item<'a>)> + use<'a> {
        let source = self.source;
        self.table.iter().map(move |(key, value)| {
            (SpannedKey::new(key.span(), key.get_ref()), Item { value, source })
        })
    }

    pub(crate) fn get(&self, key: &str) -> Option<Item<'a>> {
        self.table.get(key).map(|value| Item { value, source: self.source })
    }

    pub(crate) fn require(&self, key: &str) -> Result<Item<'a>, Problem> {
        self.get(key).ok_or_else(|| self.problem(format!("`{key}` is missing here")))
    }

    /// Reads a whole number of 1 or more.
    pub(crate) fn count(&self, key: &str) -> Result<Option<usize>, Problem> {
        let Some(item) = self.get(key) else { return Ok(None) };
        let count = item.integer()?.try_into().ok().filter(|count| *count > 0);
        count.map(Some).ok_or_else(|| item.problem(format!("`{key}` must be 1 or more")))
    }

    /// Returns the first key that is not in `known`.
    pub(crate) fn first_unknown_key(&self, known: &[&str]) -> Option<SpannedKey<'a>> {
        self.iter().map(|(key, _)| key).find(|key| !known.contains(key.get_ref()))
    }

    /// Refuses any key that is not in `known`.
    pub(crate) fn deny_unknown_keys(&self, known: &[&str]) -> Result<(), Problem> {
        self.first_unknown_key(known)
            .map_or(Ok(()), |key| Err(Problem::unknown(key.span(), "key", key.get_ref(), known)))
    }
}
