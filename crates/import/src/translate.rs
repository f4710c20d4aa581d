//! This module has the steps that are the same for every plugin: read the file, translate it, and
//! check the result.

use std::path::Path;

use devplug_config::{self as config, Config, Diagnostic, Features, Problem, Severity};

use crate::configmap;
use crate::problems::Problems;

/// At most this many errors or warnings are shown, because nobody reads more.
const MAX_PROBLEMS: usize = 100;

/// Reads a file, or one `key` of a ConfigMap. `translate` turns its text into TOML, which is then
/// checked like any config.
pub(crate) fn load(
    path: &Path,
    key: Option<&str>,
    features: Features,
    translate: impl FnOnce(&str, &mut Problems) -> Result<String, Problem>,
) -> Result<Config, Vec<Diagnostic>> {
    let file = config::read_text(path, None)?;
    let embedded = configmap::extract(&file, key)
        .map_err(|problem| vec![problem.into_diagnostic(Severity::Error, path, &file)])?;
    let (display_path, text) = match embedded {
        Some((key, text)) => (format!("{} [{}]", path.display(), key.escape_debug()).into(), text),
        None => (path.to_owned(), file),
    };
    let to_diagnostics = |mut problems: Vec<Problem>, severity: Severity| -> Vec<Diagnostic> {
        if problems.len() > MAX_PROBLEMS {
            let rest = problems.split_off(MAX_PROBLEMS).len();
            problems.push(Problem::new(None, format!("{rest} more are not shown")));
        }
        problems
            .into_iter()
            .map(|problem| problem.into_diagnostic(severity, &display_path, &text))
            .collect()
    };

    let mut problems = Problems::default();
    let toml = translate(&text, &mut problems).map_err(|problem| problems.errors.push(problem));
    let Some(toml) = toml.ok().filter(|_| problems.errors.is_empty()) else {
        return Err(to_diagnostics(problems.errors, Severity::Error));
    };
    let to_problems = |found: &[Diagnostic]| -> Vec<Problem> {
        let quote =
            |d: &Diagnostic| toml.lines().nth(d.line? - 1).map(|line| format!(", at `{line}`"));
        let text =
            |d: &Diagnostic| format!("in the TOML{}: {}", quote(d).unwrap_or_default(), d.message);
        found.iter().map(|diagnostic| Problem::new(None, text(diagnostic))).collect()
    };
    let config = config::parse(&toml, &display_path, features)
        .map_err(|e| to_diagnostics(to_problems(&e), Severity::Error))?;
    problems.warnings.extend(to_problems(&config.warnings));
    Ok(Config { warnings: to_diagnostics(problems.warnings, Severity::Warning), ..config })
}
