//! This module has the steps that are the same for every plugin: read the file, translate it, and
//! check the result.

use std::path::Path;

use devplug_config::{self as config, Config, Diagnostic, Features, Problem, Severity, misplaced};
use devplug_manifests::installation::Installation;
use devplug_manifests::plugin::Plugin;
use devplug_manifests::problems::Problems;
use devplug_manifests::search;
use devplug_manifests::sources::Sources;

/// At most this many errors or warnings are shown, because nobody reads more.
const MAX_PROBLEMS: usize = 100;

/// Reads a file, and translates the plugin's config in it, which `key` may choose among several.
/// The TOML is then checked like any config.
pub(crate) fn load<P: Plugin>(
    plugin: &P,
    path: &Path,
    key: Option<&str>,
    features: Features,
) -> Result<Config, Vec<Diagnostic>> {
    let mut sources = Sources::new(path, &config::read_text(path, None)?, P::SYNTAX);
    let mut problems = Problems::default();
    // Only `/dev/null` selects the plugin's defaults. Any other empty file is more likely the
    // result of a failed export.
    let toml = match path == Path::new("/dev/null") {
        true => plugin.translate(None, &Installation::default(), &mut sources, &mut problems),
        false => search::translate(plugin, key, &mut sources, &mut problems),
    };
    let toml = toml.map_err(|problem| problems.errors.push(problem));

    let to_diagnostics = |mut problems: Vec<Problem>, severity: Severity| -> Vec<Diagnostic> {
        if problems.len() > MAX_PROBLEMS {
            let rest = problems.split_off(MAX_PROBLEMS).len();
            problems.push(Problem::new(None, format!("{rest} more are not shown")));
        }
        problems.into_iter().map(|problem| sources.diagnostic(problem, severity)).collect()
    };
    let Some(toml) = toml.ok().filter(|_| problems.errors.is_empty()) else {
        return Err(to_diagnostics(problems.errors, Severity::Error));
    };
    let to_problem = |found: &Diagnostic| {
        let line = found.line.and_then(|line| toml.lines().nth(line - 1));
        let quote = line.map(|line| format!(", at `{line}`")).unwrap_or_default();
        let problem = Problem::new(None, format!("in the TOML{quote}: {}", found.message));
        found.help.iter().fold(problem, Problem::help)
    };
    let config = config::parse(&toml, path, features).map_err(|errors| {
        to_diagnostics(errors.iter().map(to_problem).collect(), Severity::Error)
    })?;
    // The importer has warned of a misplaced value already, with the other plugin's keys.
    let warnings = config.warnings.iter().filter(|w| !w.message.starts_with(misplaced::UNLIKELY));
    problems.warnings.extend(warnings.map(to_problem));
    Ok(Config { warnings: to_diagnostics(problems.warnings, Severity::Warning), ..config })
}
