//! This module parses JSON, YAML and TOML into trees. Each position in a tree is counted from
//! `base`, and the position of a syntax error from the start of the text.

use std::fmt;
use std::ops::Range;

use devplug_config::Problem;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, Location, NonFiniteFloatPolicy, Spanned};
use toml::de::{DeTable, DeValue};

use crate::tree::{Node, Pair, Value};

const TEMPLATE_HELP: &str =
    "if this is a template, import what it renders to, as `helm template` prints it";

/// The formats in which a plugin reads its config. The files around a config are always YAML or
/// JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// JSON, with comments and trailing commas.
    Json,
    /// YAML, which includes JSON.
    Yaml,
    /// YAML, JSON or TOML.
    YamlOrToml,
}

impl Syntax {
    /// Returns the documents in `text` that are not empty.
    pub(crate) fn parse(self, text: &str, base: usize) -> Result<Vec<Node>, Problem> {
        let parser = Parser { text, base };
        if self == Self::YamlOrToml {
            match parser.toml() {
                Ok(table) if !table.pairs().is_empty() => return Ok(vec![table]),
                Err(problem) if text.lines().any(|line| line.starts_with("[[")) => {
                    return Err(problem);
                }
                _ => {}
            }
        }
        if !text.trim_start().starts_with(['{', '[', '/']) {
            return parser.yaml();
        }
        // YAML reads much that is broken as JSON, such as a key with no value, as something else.
        let may_be_yaml = |documents: &Vec<Node>| match self {
            Self::Json => documents.iter().any(|document| document.has_any(&["kind"])),
            _ => true,
        };
        parser.json().or_else(|problem| parser.yaml().ok().filter(may_be_yaml).ok_or(problem))
    }
}

struct Parser<'a> {
    text: &'a str,
    base: usize,
}

impl Parser<'_> {
    fn span(&self, range: Range<usize>) -> Range<usize> {
        self.base + range.start..self.base + range.end
    }

    /// Parses JSON, with the trailing commas and comments that people write.
    fn json(&self) -> Result<Vec<Node>, Problem> {
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let parsed =
            parse_to_ast(self.text, &CollectOptions::default(), &options).map_err(|error| {
                let span = error.range().start..error.range().end;
                Problem::new(Some(span), format!("this is not JSON: {}", error.kind()))
                    .with_paste_help(self.text)
            })?;
        Ok(Vec::from_iter(parsed.value.as_ref().map(|value| self.json_node(value))))
    }

    fn json_node(&self, json: &ast::Value) -> Node {
        let pair = |member: &ast::ObjectProp| Pair {
            key: member.name.as_str().into(),
            key_span: self.span(member.name.start()..member.name.end()),
            value: self.json_node(&member.value),
        };
        let value = match json {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(flag) => Value::Boolean(flag.value),
            ast::Value::NumberLit(number) => Value::Number(number.value.into()),
            ast::Value::StringLit(text) => Value::Text(text.value.as_ref().into()),
            ast::Value::Array(list) => {
                Value::List(list.elements.iter().map(|item| self.json_node(item)).collect())
            }
            ast::Value::Object(object) => Value::Map(object.properties.iter().map(pair).collect()),
        };
        Node { span: self.span(json.start()..json.end()), value }
    }

    fn toml(&self) -> Result<Node, Problem> {
        let table = DeTable::parse(self.text).map_err(|error| {
            Problem::new(error.span(), format!("this is not TOML: {}", error.message()))
                .with_paste_help(self.text)
        })?;
        Ok(self.toml_node(table.span(), &DeValue::Table(table.into_inner())))
    }

    fn toml_node(&self, at: Range<usize>, toml: &DeValue) -> Node {
        let child = |value: &toml::Spanned<DeValue>| self.toml_node(value.span(), value.get_ref());
        let value = match toml {
            DeValue::Boolean(flag) => Value::Boolean(*flag),
            DeValue::String(text) => Value::Text(text.as_ref().into()),
            DeValue::Array(items) => Value::List(items.iter().map(child).collect()),
            DeValue::Table(table) => {
                let pairs = table.iter().map(|(key, value)| Pair {
                    key: key.get_ref().as_ref().into(),
                    key_span: self.span(key.span()),
                    value: child(value),
                });
                Value::Map(pairs.collect())
            }
            _ => self.number(at.clone()),
        };
        Node { span: self.span(at), value }
    }

    fn number(&self, at: Range<usize>) -> Value {
        Value::Number(self.text.get(at).unwrap_or_default().into())
    }

    fn yaml(&self) -> Result<Vec<Node>, Problem> {
        // Helm and kubectl accept a key that is there twice. A serial number such as `1e999` is no
        // finite number, but only its digits matter.
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        };
        let documents = serde_saphyr::from_multiple_with_options(self.text, options)
            .map_err(|error| self.yaml_problem(&error))?;
        let documents = documents.into_iter().map(|document| self.yaml_node(document));
        Ok(documents.filter(|document| !document.is_null()).collect())
    }

    fn yaml_problem(&self, error: &serde_saphyr::Error) -> Problem {
        let text = self.text;
        let offset = |at: Location| {
            let before = usize::try_from(at.line()).ok()?.checked_sub(1)?;
            let start: usize = text.split_inclusive('\n').take(before).map(str::len).sum();
            let column = usize::try_from(at.column()).ok()?.checked_sub(1)?;
            Some(start + text[start..].char_indices().nth(column)?.0)
        };
        let span = error.location().and_then(offset).map(|start| start..start + 1);
        let is_manifest = text.lines().any(|line| line.starts_with("kind:"));
        let what = if is_manifest { "this is no valid manifest" } else { "this is not YAML" };
        let cause = error.without_snippet();
        let cause = cause.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let problem = Problem::new(span, format!("{what}: {cause}"));
        // Such a space after a key makes the parser fail only on a later line.
        let help = match text.lines().position(|line| line.contains(":\u{a0}")) {
            Some(at) => Some(format!("line {} has a no-break space; type it again", at + 1)),
            None => text.contains("{{").then(|| TEMPLATE_HELP.to_owned()),
        };
        help.into_iter().fold(problem, Problem::help).with_paste_help(text)
    }

    fn yaml_node(&self, yaml: Spanned<Yaml>) -> Node {
        let at = byte_range(yaml.defined);
        let value = match yaml.value {
            Yaml::Scalar(value) => value,
            Yaml::Number => self.number(at.clone()),
            Yaml::List(items) => {
                Value::List(items.into_iter().map(|item| self.yaml_node(item)).collect())
            }
            Yaml::Map(members) => {
                let pairs = members.into_iter().map(|(key, value)| Pair {
                    key_span: self.span(byte_range(key.defined)),
                    key: key.value.into(),
                    value: self.yaml_node(value),
                });
                Value::Map(pairs.collect())
            }
        };
        Node { span: self.span(at), value }
    }
}

fn byte_range(at: Location) -> Range<usize> {
    let [start, length] = [at.span().byte_offset(), at.span().byte_len()]
        .map(|bytes| bytes.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(0));
    start..start + length
}

/// A YAML value whose children keep their positions in the text.
enum Yaml {
    Scalar(Value),
    /// A number. Its digits are taken from the text, as they were written.
    Number,
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(Spanned<String>, Spanned<Yaml>)>),
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Boolean(value)))
    }

    fn visit_i64<E>(self, _: i64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Yaml, E> {
        Ok(Yaml::Number)
    }

    fn visit_str<E>(self, value: &str) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Text(value.into())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Yaml::Map)
    }
}
