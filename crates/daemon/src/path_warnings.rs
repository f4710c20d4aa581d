//! This module warns of the paths in a config that cannot match on this node, such as directories.

use std::sync::Arc;

use devplug_config::{Config, Diagnostic, Problem, Severity};
use devplug_hotplug::Batch;
use devplug_inventory::PathHint;

use crate::pipeline::Scanner;
use crate::settings::Settings;

/// Scans each built-in backend whose devices the config selects by path, and returns the warnings.
/// A vendor's scan may open hardware, so it is left out. A scan that fails gives no warning.
pub async fn path_warnings(config: &Config, settings: &Settings) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for backend in config.backends.iter().filter(|backend| backend.library.is_none()) {
        let attributes = backend.description.as_ref().map_or(&[][..], |one| &one.attributes);
        if !backend.entries.iter().any(|entry| entry.selects_by_path(attributes)) {
            continue;
        }
        let mut scanner = Scanner::offline(Arc::new(backend.clone()), settings);
        let Ok(offers) = scanner.scan_without_warnings(Batch::default()).await else { continue };
        for (entry, line) in
            backend.entries.iter().zip(config.lines.get(&backend.name).into_iter().flatten())
        {
            let start: usize = config.text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            for PathHint { path, message, help } in entry.path_hints(attributes, &offers) {
                let at = config.text[start..].find(&path).map(|at| start + at);
                let span = at.map_or(start..config.text.len(), |at| at..at + path.len());
                let problem = Problem::new(Some(span), message).help(help);
                warnings.push(problem.into_diagnostic(
                    Severity::Warning,
                    &config.path,
                    &config.text,
                ));
            }
        }
    }
    warnings
}
