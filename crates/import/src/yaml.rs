//! Reads YAML into the tree that JSON is read into, as Kubernetes's programs do.

use std::fmt;

use jsonc_parser::ast::{self, Value};
use jsonc_parser::common::Range;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use crate::json::{self, Json};
use devplug_config::Problem;

/// Takes JSON too, also with the trailing commas and comments that YAML would refuse.
pub(crate) fn parse(text: &str) -> Result<Value<'_>, Problem> {
    if text.trim_start().starts_with(['{', '/']) {
        return json::parse(text).or_else(|problem| parse_yaml(text).map_err(|_| problem));
    }
    parse_yaml(text)
}

fn parse_yaml(text: &str) -> Result<Value<'_>, Problem> {
    let documents = serde_saphyr::from_multiple::<Spanned<Node>>(text)
        .map_err(|error| problem("this is not YAML", &error, text).with_paste_help(text))?;
    let documents = documents.into_iter().map(|document| convert(document, text));
    let mut filled = documents.filter(|document| !Json(document).is_null());
    match (filled.next(), filled.next()) {
        (Some(only), None) => Ok(only),
        (None, _) => Err(Problem::new(None, "the file is empty")),
        (_, Some(second)) => {
            Err(Json(&second).problem("a second config starts here; import each by itself"))
        }
    }
}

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

enum Node {
    Null,
    Boolean(bool),
    Number,
    Text(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

fn range(at: Location) -> Range {
    let [start, length] = [at.span().byte_offset(), at.span().byte_len()]
        .map(|bytes| bytes.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(0));
    Range::new(start, start + length)
}

fn convert(node: Spanned<Node>, text: &str) -> Value<'_> {
    let at = range(node.defined);
    match node.value {
        Node::Null => Value::NullKeyword(ast::NullKeyword { range: at }),
        Node::Boolean(value) => Value::BooleanLit(ast::BooleanLit { range: at, value }),
        Node::Number => Value::NumberLit(ast::NumberLit {
            range: at,
            value: text.get(at.start..at.end).unwrap_or_default(),
        }),
        Node::Text(value) => Value::StringLit(ast::StringLit { range: at, value: value.into() }),
        Node::List(items) => {
            let elements = items.into_iter().map(|item| convert(item, text)).collect();
            Value::Array(ast::Array { range: at, elements })
        }
        Node::Map(members) => {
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

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Boolean(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        Ok(Node::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::Number)
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
