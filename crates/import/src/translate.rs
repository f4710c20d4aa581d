//! These steps are the same for every plugin: read the file, translate it, and check the result.

use std::path::Path;

use devplug_config::{self as config, Config, Diagnostic, Features, Problem, Severity};

use crate::configmap;
use crate::problems::Problems;

/// Nobody reads more problems than this.
const MAX_PROBLEMS: usize = 100;

/// Reads a file, or one `key` of a ConfigMap. `translate` gives the TOML, which is then checked
/// like any config.
pub(crate) fn load(
    path: &Path,
    key: Option<&str>,
    features: Features,
    translate: impl FnOnce(&str, &mut Problems) -> Result<String, Problem>,
) -> Result<Config, Vec<Diagnostic>> {
    let file = config::read_text(path, None)?;
    let embedded = configmap::extract(&file, key)
        .map_err(|problem| vec![problem.locate(Severity::Error, path, &file)])?;
    let (place, text) = match embedded {
        Some((key, text)) => (format!("{} [{}]", path.display(), key.escape_debug()).into(), text),
        None => (path.to_owned(), file),
    };
    let locate = |mut all: Vec<Problem>, severity: Severity| -> Vec<Diagnostic> {
        if all.len() > MAX_PROBLEMS {
            let rest = all.split_off(MAX_PROBLEMS).len();
            all.push(Problem::new(None, format!("{rest} more are not shown")));
        }
        all.into_iter().map(|problem| problem.locate(severity, &place, &text)).collect()
    };

    let mut problems = Problems::default();
    let toml = translate(&text, &mut problems).map_err(|problem| problems.errors.push(problem));
    let Some(toml) = toml.ok().filter(|_| problems.errors.is_empty()) else {
        return Err(locate(problems.errors, Severity::Error));
    };
    let restate = |found: &[Diagnostic]| -> Vec<Problem> {
        let quote =
            |d: &Diagnostic| toml.lines().nth(d.line? - 1).map(|line| format!(", at `{line}`"));
        let text =
            |d: &Diagnostic| format!("in the TOML{}: {}", quote(d).unwrap_or_default(), d.message);
        found.iter().map(|diagnostic| Problem::new(None, text(diagnostic))).collect()
    };
    let config =
        config::parse(&toml, &place, features).map_err(|e| locate(restate(&e), Severity::Error))?;
    problems.warnings.extend(restate(&config.warnings));
    Ok(Config { warnings: locate(problems.warnings, Severity::Warning), ..config })
}
