//! This module reads the flags of NVIDIA's plugin from `flags` in its config file and from its
//! environment variables, which take precedence.

use std::collections::{BTreeMap, BTreeSet};

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::{Json, Object};
use devplug_manifests::problems::Problems;
use devplug_sdk::AbsolutePath;

use super::installations::UNDECIDED;
use super::keys::{FLAGS, FlagType, SIDECAR_VARIABLES, Section};

/// These environment variables of the plugin have no effect on the generated config.
const IGNORED_ENVIRONMENT_VARIABLES: [&str; 4] =
    ["FAIL_ON_INIT_ERROR", "CDI_FEATURE_FLAGS", "CONFIG_FILE", "KUBELET_SOCKET"];

/// The environment variables of the plugin's pod, as names and values. They override all that the
/// imported file says.
#[derive(Debug, Clone)]
pub struct Environment(pub Vec<(String, String)>);

/// The values of the flags that are set, by key.
#[derive(Debug, Default)]
pub(super) struct Flags(BTreeMap<&'static str, Vec<String>>);

impl Flags {
    pub(super) fn read(&mut self, section: Section, object: &Object, problems: &mut Problems) {
        for (_, key, _, flag_type) in FLAGS.iter().filter(|(parent, ..)| *parent == Some(section)) {
            match object.get_non_zero(key).map(|value| flag_type.read(value, problems)) {
                Some(Ok(values)) => drop(self.0.insert(key, values)),
                Some(Err(problem)) => problems.errors.push(problem),
                None => {}
            }
        }
    }

    /// Applies the environment variables that the imported file gives the plugin, other than those
    /// that `environment` overrides. The pod has many that are not the plugin's.
    pub(super) fn override_with_installation(
        &mut self,
        installation: &Installation,
        environment: &Environment,
        problems: &mut Problems,
    ) {
        for (_, key, names, flag_type) in FLAGS {
            let found = names.iter().find_map(|name| Some((*name, installation.variable(name)?)));
            let is_overridden = environment.0.iter().any(|(name, _)| names.contains(&&**name));
            let Some((name, value)) = found.filter(|_| !is_overridden) else { continue };
            match value.scalar().filter(|text| !text.is_empty()).map(|text| flag_type.parse(text)) {
                Some(Ok(values)) => drop(self.0.insert(key, values)),
                Some(Err(problem)) => problems.errors.push(problem.with_span(value.span.clone())),
                None if value.is_null() && !self.0.contains_key(key) => {
                    let advice = UNDECIDED.iter().find(|(undecided, _)| *undecided == name);
                    let help =
                        advice.map_or(format!("add `--env {name}=VALUE`"), |a| a.1.to_owned());
                    let message = format!(
                        "this file does not tell the plugin's {name}, so the default counts"
                    );
                    problems.warn(Problem::new(None, message).help(help));
                }
                None => {}
            }
        }
    }

    pub(super) fn override_with(&mut self, environment: &Environment, problems: &mut Problems) {
        for (name, text) in environment.0.iter().filter(|(_, text)| !text.is_empty()) {
            match FLAGS.iter().find(|(_, _, names, _)| names.contains(&name.as_str())) {
                Some((_, key, _, flag_type)) => match flag_type.parse(text) {
                    Ok(values) => drop(self.0.insert(key, values)),
                    Err(problem) => problems
                        .errors
                        .push(problem.without_span().with_detail(&format!("it is in {name}"))),
                },
                None if IGNORED_ENVIRONMENT_VARIABLES.contains(&name.as_str()) => {}
                None if SIDECAR_VARIABLES.contains(&name.as_str()) => {}
                None => {
                    let known = Vec::from_iter(FLAGS.iter().map(|(_, _, names, _)| names[0]));
                    problems.warn(
                        Problem::unknown(0..0, "environment variable", name, &known)
                            .without_span()
                            .with_detail("it is left out"),
                    );
                }
            }
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.first().map(String::as_str)
    }

    /// Returns whether `value` is among the values of the flag `key`.
    pub(super) fn has(&self, key: &str, value: &str) -> bool {
        self.0.get(key).is_some_and(|values| values.iter().any(|other| other == value))
    }

    pub(super) fn numbers(&self, key: &str) -> BTreeSet<u32> {
        self.0.get(key).into_iter().flatten().filter_map(|value| value.parse().ok()).collect()
    }
}

impl FlagType {
    fn read(self, value: Json, problems: &mut Problems) -> Result<Vec<String>, Problem> {
        if let Self::Boolean = self {
            return Ok(vec![value.boolean(problems)?.to_string()]);
        }
        let items = value
            .list()
            .filter(|_| matches!(self, Self::AnyOf(_) | Self::Numbers))
            .unwrap_or_else(|| vec![value]);
        let mut read = |item: Json| match self {
            Self::Numbers => Ok(vec![item.integer(problems)?.to_string()]),
            _ => self.parse(item.text(problems)?).map_err(|problem| problem.with_span(item.span())),
        };
        Ok(items.into_iter().map(&mut read).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Parses the text of a flag. The caller must set or remove the span of a returned problem.
    fn parse(self, text: &str) -> Result<Vec<String>, Problem> {
        let is_list = matches!(self, Self::AnyOf(_) | Self::Xids | Self::Numbers);
        let words = text.split(|c: char| is_list && c == ',').map(str::trim);
        words.filter(|word| !word.is_empty()).map(|word| self.parse_word(word)).collect()
    }

    fn parse_word(self, word: &str) -> Result<String, Problem> {
        let lower = word.to_lowercase();
        let unknown = |known: &[&str]| Err(Problem::unknown(0..0, "value", word, known));
        match self {
            Self::Boolean if ["1", "t", "true"].contains(&&*lower) => Ok("true".to_owned()),
            Self::Boolean if ["0", "f", "false"].contains(&&*lower) => Ok("false".to_owned()),
            Self::Boolean => unknown(&["true", "false"]),
            Self::Path => word
                .parse::<AbsolutePath>()
                .map(|_| word.to_owned())
                .map_err(|e| Problem::new(None, e)),
            Self::Text => Ok(word.to_owned()),
            Self::OneOf(known) | Self::AnyOf(known) if known.contains(&&*lower) => Ok(lower),
            Self::OneOf(known) | Self::AnyOf(known) => unknown(known),
            Self::Xids if ["all", "xids"].contains(&&*lower) => Ok("all".to_owned()),
            Self::Xids | Self::Numbers if word.parse::<u32>().is_ok() => Ok(lower),
            Self::Numbers => Err(Problem::new(None, format!("{word:?} is not a whole number"))),
            Self::Xids => Err(Problem::new(None, format!("{word:?} is neither an XID nor `all`"))),
        }
    }
}
