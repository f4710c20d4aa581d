//! This module defines the tree that JSON, YAML and TOML are all read into, so that one reader
//! serves every format. A copy of a tree shares its children with the original.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::rc::Rc;

use devplug_config::Problem;

/// A value with its position among the [sources](crate::sources).
#[derive(Debug, Clone)]
pub struct Node {
    /// The range of bytes.
    pub span: Range<usize>,
    /// What stands there.
    pub value: Value,
}

/// A value of any of the formats.
#[derive(Debug, Clone)]
pub enum Value {
    /// `null`, or a value that the file does not tell.
    Null,
    /// `true` or `false`.
    Boolean(bool),
    /// A number, with its digits as they were written.
    Number(Rc<str>),
    /// A string.
    Text(Rc<str>),
    /// The items of a list.
    List(Rc<[Node]>),
    /// The pairs of a map, in the order of the file.
    Map(Rc<[Pair]>),
}

/// One key of a map, with its value.
#[derive(Debug, Clone)]
pub struct Pair {
    /// The key, as text.
    pub key: Rc<str>,
    /// The key's range of bytes.
    pub key_span: Range<usize>,
    /// What stands there.
    pub value: Node,
}

impl Node {
    /// Returns a problem at this value.
    pub fn problem(&self, message: impl Display) -> Problem {
        Problem::new(Some(self.span.clone()), message)
    }

    /// Returns another value at this one's position.
    pub fn with(&self, value: Value) -> Self {
        Self { span: self.span.clone(), value }
    }

    /// Returns a string at this value's position.
    pub fn with_text(&self, text: &str) -> Self {
        self.with(Value::Text(text.into()))
    }

    /// Returns a list at this value's position.
    pub fn with_list(&self, items: impl IntoIterator<Item = Self>) -> Self {
        self.with(Value::List(items.into_iter().collect()))
    }

    /// Returns a map at this value's position.
    pub fn with_map<'a>(&self, pairs: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let pair = |(key, value): (&str, Self)| Pair {
            key: key.into(),
            key_span: value.span.clone(),
            value,
        };
        self.with(Value::Map(pairs.into_iter().map(pair).collect()))
    }

    /// Returns whether this is `null`.
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Returns whether this is a map.
    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Returns the text of a string, a number or a boolean.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Boolean(flag) => Some(if *flag { "true" } else { "false" }),
            _ => None,
        }
    }

    /// Returns the pairs of a map. Any other value has none.
    pub fn pairs(&self) -> &[Pair] {
        if let Value::Map(pairs) = &self.value { pairs } else { &[] }
    }

    /// Returns the items of a list. Any other value counts as a list of one item.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// Returns the value at a path such as `spec.values`, unless it is `null` or `""`, which Helm
    /// charts write for what is not set.
    pub fn get(&self, path: &str) -> Option<&Self> {
        let found = path.split('.').try_fold(self, Self::member)?;
        (!found.is_null() && found.scalar() != Some("")).then_some(found)
    }

    /// Returns the value of one key, which may have dots.
    pub fn member(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().rfind(|pair| &*pair.key == key).map(|pair| &pair.value)
    }

    /// Returns the value of a key that is written in any case, as Go programs accept it.
    pub fn member_in_any_case(&self, key: &str) -> Option<&Self> {
        self.pairs().iter().rfind(|pair| pair.key.eq_ignore_ascii_case(key)).map(|pair| &pair.value)
    }

    /// Returns whether any of `paths` is set.
    pub fn has_any(&self, paths: &[&str]) -> bool {
        paths.iter().any(|path| self.get(path).is_some())
    }

    /// Returns the text of the scalar at `path`.
    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.get(path)?.scalar()
    }

    /// Returns the boolean at `path`, which may be in quotes.
    pub fn flag_at(&self, path: &str) -> Option<bool> {
        self.text_at(path)?.to_lowercase().parse().ok()
    }

    /// Returns the value at `path` if it is `false`.
    pub fn if_false(&self, path: &str) -> Option<Self> {
        self.get(path).filter(|_| self.flag_at(path) == Some(false)).cloned()
    }

    /// Returns the [items](Self::items) of the value at `path`, or none if it is not set.
    pub fn items_at(&self, path: &str) -> &[Self] {
        self.get(path).map_or(&[], Self::items)
    }

    /// Returns this value with `overlay` on top, as Helm merges values: maps key by key, and
    /// anything else as a whole.
    pub(crate) fn merged(&self, overlay: &Self) -> Self {
        if self.pairs().is_empty() || !overlay.is_map() {
            return overlay.clone();
        }
        let mut pairs = self.pairs().to_vec();
        let indexes = BTreeMap::from_iter(self.pairs().iter().map(|pair| &pair.key).zip(0..));
        for pair in overlay.pairs() {
            match indexes.get(&pair.key) {
                Some(&at) => {
                    pairs[at] = Pair { value: pairs[at].value.merged(&pair.value), ..pair.clone() }
                }
                None => pairs.push(pair.clone()),
            }
        }
        self.with(Value::Map(pairs.into()))
    }

    /// Returns roughly how many bytes the tree would take if no part of it were shared.
    pub(crate) fn size(&self) -> usize {
        size_of::<Pair>()
            + match &self.value {
                Value::List(items) => items.iter().map(Self::size).sum(),
                Value::Map(pairs) => pairs.iter().map(|p| p.key.len() + p.value.size()).sum(),
                _ => self.scalar().map_or(0, str::len),
            }
    }
}
