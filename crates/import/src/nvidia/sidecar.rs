//! This module works out what the sidecar of NVIDIA's plugin does with a map of configs: which node
//! label it follows, and what it gives a node without that label.

use std::ops::Range;

use devplug_config::Problem;
use devplug_inventory::label::{is_key, is_value};
use devplug_manifests::installation::Installation;

use super::flags::Environment;
use super::keys::{DEFAULT_CONFIG, FALLBACK_STRATEGIES, NODE_LABEL};

/// What a node gets if it lacks the label, or has it with an empty value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unlabelled<'a> {
    Config(&'a str),
    /// The plugin runs with no config file.
    Empty,
    /// The plugin does not start.
    Nothing,
}

pub(super) struct Sidecar<'a> {
    /// A ConfigMap alone does not show the sidecar.
    pub(super) installation: Option<&'a Installation>,
    pub(super) environment: &'a Environment,
}

/// The value of one of the sidecar's variables.
struct Variable<'a> {
    name: &'static str,
    text: &'a str,
    span: Option<Range<usize>>,
}

impl Variable<'_> {
    fn locate(&self, problem: Problem) -> Problem {
        match self.span.clone() {
            Some(span) => problem.with_span(span),
            None => problem.without_span().with_detail(&format!("it is in {}", self.name)),
        }
    }
}

impl<'a> Sidecar<'a> {
    /// Returns a variable unless it is empty. `--env` overrides the file.
    fn variable(&self, name: &'static str) -> Result<Option<Variable<'a>>, Problem> {
        let given = self.environment.0.iter().rfind(|(other, _)| other == name);
        let (text, span) = match (given, self.installation.and_then(|one| one.variable(name))) {
            (Some((_, text)), _) => (text.as_str(), None),
            (None, Some(value)) => {
                let text = value.scalar().ok_or_else(|| {
                    let problem = value.problem(format!("this does not tell the sidecar's {name}"));
                    problem.help(format!("add `--env {name}=VALUE`"))
                })?;
                (text, Some(value.span.clone()))
            }
            (None, None) => return Ok(None),
        };
        Ok((!text.is_empty()).then_some(Variable { name, text, span }))
    }

    pub(super) fn label(&self) -> Result<&'a str, Problem> {
        let Some(label) = self.variable(NODE_LABEL)? else {
            return Ok("nvidia.com/device-plugin.config");
        };
        let problem = || label.locate(Problem::new(None, "a label cannot have this name"));
        is_key(label.text).then_some(label.text).ok_or_else(problem)
    }

    /// Returns whether nothing says what a node without the label gets.
    pub(super) fn is_unknown(&self) -> bool {
        let is_unset = |name| matches!(self.variable(name), Ok(None));
        self.installation.is_none() && is_unset(DEFAULT_CONFIG) && is_unset(FALLBACK_STRATEGIES)
    }

    /// Chooses among the `keys` of a map, of which there are several.
    pub(super) fn unlabelled<'k>(&self, keys: &[&'k str]) -> Result<Unlabelled<'k>, Problem> {
        let find =
            |name: &str| keys.iter().copied().find(|key| *key == name).map(Unlabelled::Config);
        if let Some(default) = self.variable(DEFAULT_CONFIG)? {
            let unknown = || Problem::unknown(0..0, "default config", default.text, keys);
            return find(default.text).ok_or_else(|| default.locate(unknown()));
        }
        let Some(strategies) = self.variable(FALLBACK_STRATEGIES)? else {
            // The chart would take the key `default`, and the operator would take no config.
            let likely = find("default").unwrap_or(Unlabelled::Empty);
            return Ok(if self.is_unknown() { likely } else { Unlabelled::Nothing });
        };
        for strategy in strategies.text.split(',').map(str::trim) {
            let found = match strategy {
                "named" => find("default"),
                "single" => None,
                "empty" => Some(Unlabelled::Empty),
                _ => {
                    let known = ["named", "single", "empty"];
                    let problem = Problem::unknown(0..0, "fallback strategy", strategy, &known);
                    return Err(strategies.locate(problem));
                }
            };
            if let Some(found) = found {
                return Ok(found);
            }
        }
        Ok(Unlabelled::Nothing)
    }
}

/// Returns whether a label can choose the config of this key. An empty label chooses none.
pub(super) fn is_label_value(key: &str) -> bool {
    !key.is_empty() && is_value(key)
}
