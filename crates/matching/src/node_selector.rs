//! This module implements Kubernetes' label selectors, in the syntax of `kubectl get -l`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use devplug_sdk::{Invalid, Labels};

use crate::display::join;
use crate::label;

/// Selectors are compared with each other, which must stay quick.
const MAX_REQUIREMENTS: usize = 32;
const SYNTAX: &str = "write conditions like `pool=dev`, `pool!=dev`, `pool in (a,b)`, \
                      `pool notin (a,b)`, `pool` or `!pool`, with commas between them";

/// A selector chooses the nodes that meet all of its requirements. The default chooses every node.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSelector(BTreeSet<Requirement>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Requirement {
    key: String,
    operator: Operator,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Operator {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl NodeSelector {
    /// Returns whether the selector has no requirement.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the selector chooses a node with these labels.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|one| one.operator.accepts(labels.get(&one.key).map(String::as_str)))
    }

    /// Returns the keys of the labels that the selector looks at.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|one| one.key.as_str())
    }

    /// Returns the selector of the nodes that both choose.
    pub fn and(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// Returns whether `other` has every requirement of this selector.
    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    /// Returns whether some node could be chosen by both selectors.
    pub fn overlaps(&self, other: &Self) -> bool {
        let both = || self.0.iter().chain(&other.0);
        both().all(|Requirement { key, .. }| {
            let operators = || both().filter(|one| one.key == *key).map(|one| &one.operator);
            // If any value meets all requirements, then so does one of these. No label can have
            // the value `?`, so it stands for the values that nobody names.
            let values = operators().flat_map(Operator::examples).chain(["?".to_owned()]);
            let mut candidates = values.map(Some).chain([None]);
            candidates.any(|value| operators().all(|one| one.accepts(value.as_deref())))
        })
    }
}

impl Operator {
    fn accepts(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(limit) => number().is_some_and(|number| number > *limit),
            Self::LessThan(limit) => number().is_some_and(|number| number < *limit),
        }
    }

    fn examples(&self) -> Vec<String> {
        match self {
            Self::In(values) => values.iter().cloned().collect(),
            // The sign keeps `notin` from ruling the number out.
            Self::GreaterThan(limit) => vec![format!("{:+}", limit.saturating_add(1))],
            Self::LessThan(limit) => vec![format!("{:+}", limit.saturating_sub(1))],
            _ => Vec::new(),
        }
    }
}

impl FromStr for NodeSelector {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut is_in_list = false;
        let is_separator = |c: char| {
            is_in_list = c == '(' || (is_in_list && c != ')');
            c == ',' && !is_in_list
        };
        let all = Vec::from_iter(text.split(is_separator));
        if all.len() > MAX_REQUIREMENTS {
            return Err(Invalid::new(text, "a selector", "use up to 32 conditions"));
        }
        all.into_iter().map(|one| one.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Requirement {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(text, "a condition on a label", SYNTAX);
        let positive = text.strip_prefix('!').map(str::trim_start);
        let rest = positive.unwrap_or(text);
        let end = rest.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
        let (key, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let rest = rest.trim_start();
        let end = rest.find('(').or_else(|| rest.find(|c: char| !"=!<>".contains(c)));
        let (operator, operand) = rest.split_at(end.unwrap_or(rest.len()));
        let list = || operand.strip_prefix('(').and_then(|list| list.strip_suffix(')'));
        let number = || operand.trim().parse().map_err(|_| invalid());
        let operator = match (positive, operator.trim_end()) {
            (Some(_), _) if rest.is_empty() => Operator::DoesNotExist,
            (None, _) if rest.is_empty() => Operator::Exists,
            (None, "=" | "==") => Operator::In(values(operand)?),
            (None, "!=") => Operator::NotIn(values(operand)?),
            (None, "in") => Operator::In(values(list().ok_or_else(invalid)?)?),
            (None, "notin") => Operator::NotIn(values(list().ok_or_else(invalid)?)?),
            (None, ">") => Operator::GreaterThan(number()?),
            (None, "<") => Operator::LessThan(number()?),
            _ => return Err(invalid()),
        };
        match label::is_key(key) {
            true => Ok(Self { key: key.to_owned(), operator }),
            false => Err(Invalid::new(key, "a label's key", SYNTAX)),
        }
    }
}

fn values(list: &str) -> Result<BTreeSet<String>, Invalid> {
    let rule = "use up to 63 letters and digits, with `-`, `_` or `.` between them, and no quotes";
    let check = |value: &str| match label::is_value(value) {
        true => Ok(value.to_owned()),
        false => Err(Invalid::new(value, "a label's value", rule)),
    };
    list.split(',').map(str::trim).map(check).collect()
}

/// Equal selectors have the same text, however they were written.
impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, ","))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.operator {
            Operator::In(one) if one.len() == 1 => write!(f, "{key}={}", join(one, "")),
            Operator::NotIn(one) if one.len() == 1 => write!(f, "{key}!={}", join(one, "")),
            Operator::In(values) => write!(f, "{key} in ({})", join(values, ",")),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", join(values, ",")),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::GreaterThan(limit) => write!(f, "{key}>{limit}"),
            Operator::LessThan(limit) => write!(f, "{key}<{limit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selector(text: &str) -> NodeSelector {
        text.parse().unwrap()
    }

    #[test]
    fn each_operator_means_what_it_does_in_kubernetes() {
        let labels = [("a.com/pool", "dev"), ("empty", ""), ("cards", "8")];
        let labels = Labels::from(labels.map(|(key, value)| (key.into(), value.into())));
        for (text, expected) in [
            ("", true),
            ("a.com/pool=dev", true),
            (" a.com/pool == dev , cards ", true),
            ("a.com/pool=Dev", false),
            ("a.com/pool!=dev", false),
            ("other!=dev", true),
            ("a.com/pool in(prod, dev),!other", true),
            ("a.com/pool notin (prod,dev)", false),
            ("other notin (a)", true),
            ("other in (a,)", false),
            ("empty in (a,)", true),
            ("empty=", true),
            ("! empty", false),
            ("cards>7,cards < 9", true),
            ("cards>8", false),
            ("a.com/pool<1", false),
        ] {
            assert_eq!(selector(text).matches(&labels), expected, "{text}");
            assert_eq!(selector(&selector(text).to_string()), selector(text));
        }
    }

    #[test]
    fn a_mistake_is_refused() {
        let mistakes =
            "a=b,|a: b|a=b c=d|a in b|a in (b|a IN (b)|!a=b|a='b'|a=(b)|=b|a>b|a=*|a=b;c";
        for text in mistakes.split('|') {
            assert!(text.parse::<NodeSelector>().is_err(), "{text}");
        }
        assert!(["a"; MAX_REQUIREMENTS + 1].join(",").parse::<NodeSelector>().is_err());
    }

    #[test]
    fn selectors_overlap_unless_a_label_tells_them_apart() {
        for (one, other, expected) in [
            ("a=1", "", true),
            ("a=1", "b=1", true),
            ("a=1", "a=2", false),
            ("a in (1,2)", "a!=1", true),
            ("a in (1,2)", "a notin (1,2,3)", false),
            ("a", "!a", false),
            ("a", "a!=1", true),
            ("!a", "a!=1", true),
            ("a>4", "a<5", false),
            ("a>4", "a<7,a!=5", true),
            ("a=1,b=1", "a=1,!b", false),
        ] {
            assert_eq!(selector(one).overlaps(&selector(other)), expected, "{one} and {other}");
        }
    }
}
