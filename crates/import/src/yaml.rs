//! This module converts YAML into a JSON tree, as Kubernetes components do, so that one reader
//! serves both formats.

use std::fmt;

use devplug_config::Problem;
use jsonc_parser::ast::{self, Value};
use jsonc_parser::common::Range;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use crate::json::{self, Json};

/// Parses YAML or JSON. The JSON may have trailing commas and comments, which YAML would refuse.
pub(crate) fn parse(text: &str) -> Result<Value<'_>, Problem> {
    if text.trim_start().starts_with(['{', '/']) {
        return json::parse(text).or_else(|problem| parse_yaml(text).map_err(|_| problem));
    }
    parse_yaml(text)
}

fn parse_yaml(text: &str) -> Result<Value<'_>, Problem> {
    let documents = serde_saphyr::from_multiple::<Spanned<YamlValue>>(text)
        .map_err(|error| problem("this is not YAML", &error, text).with_paste_help(text))?;
    let documents = documents.into_iter().map(|document| convert(document, text));
    let mut non_empty = documents.filter(|document| !Json(document).is_null());
    match (non_empty.next(), non_empty.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Problem::new(None, "the file is empty")),
        (_, Some(second)) => {
            Err(Json(&second).problem("a second config starts here; import each by itself"))
        }
    }
}

/// Turns an error of the YAML parser into a problem whose message starts with `what`.
pub(crate) fn problem(what: &str, error: &serde_saphyr::Error, text: &str) -> Problem {
    let offset = |at: Location| {
        let before = usize::try_from(at.line()).ok()?.checked_sub(1)?;
        let start: usize = text.split_inclusive('\n').take(before).map(str::len).sum();
        let column = usize::try_from(at.column()).ok()?.checked_sub(1)?;
        Some(start + text[start..].char_indices().nth(column)?.0)
    };
    let span = error.location().and_then(offset).map(|start| start..start + 1);
    Problem::new(
        span,
        format!(
            "{what}: {}",
            error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
        ),
    )
}

/// A YAML value whose children keep their positions in the file.
enum YamlValue {
    Null,
    Boolean(bool),
    /// A number. Its digits are taken from the file's text, as they were written.
    Number,
    Text(String),
    List(Vec<Spanned<YamlValue>>),
    Map(Vec<(Spanned<String>, Spanned<YamlValue>)>),
}

fn range(at: Location) -> Range {
    let [start, length] = [at.span().byte_offset(), at.span().byte_len()]
        .map(|bytes| bytes.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(0));
    Range::new(start, start + length)
}

fn convert(yaml: Spanned<YamlValue>, text: &str) -> Value<'_> {
    let at = range(yaml.defined);
    match yaml.value {
        YamlValue::Null => Value::NullKeyword(ast::NullKeyword { range: at }),
        YamlValue::Boolean(value) => Value::BooleanLit(ast::BooleanLit { range: at, value }),
        YamlValue::Number => Value::NumberLit(ast::NumberLit {
            range: at,
            value: text.get(at.start..at.end).unwrap_or_default(),
        }),
        YamlValue::Text(value) => {
            Value::StringLit(ast::StringLit { range: at, value: value.into() })
        }
        YamlValue::List(items) => {
            let elements = items.into_iter().map(|item| convert(item, text)).collect();
            Value::Array(ast::Array { range: at, elements })
        }
        YamlValue::Map(members) => {
            let properties = members.into_iter().map(|(key, value)| {
                let name = ast::StringLit { range: range(key.defined), value: key.value.into() };
                ast::ObjectProp {
                    range: name.range,
                    name: ast::ObjectPropName::String(name),
                    value: convert(value, text),
                }
            });
            Value::Object(ast::Object { range: at, properties: properties.collect() })
        }
    }
}

impl<'de> Deserialize<'de> for YamlValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlValueVisitor)
    }
}

struct YamlValueVisitor;

impl<'de> Visitor<'de> for YamlValueVisitor {
    type Value = YamlValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<YamlValue, E> {
        Ok(YamlValue::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<YamlValue, E> {
        Ok(YamlValue::Boolean(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<YamlValue, E> {
        Ok(YamlValue::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Result<YamlValue, E> {
        Ok(YamlValue::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Result<YamlValue, E> {
        Ok(YamlValue::Number)
    }

    fn visit_str<E>(self, value: &str) -> Result<YamlValue, E> {
        Ok(YamlValue::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<YamlValue, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(YamlValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<YamlValue, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(YamlValue::Map)
    }
}
