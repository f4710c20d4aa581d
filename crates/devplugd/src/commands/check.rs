//! `devplugd check`.

use serde::Serialize;

use super::{diagnostics, load_config, output};
use crate::Exit;
use crate::cli::{Common, Output};
use crate::config::{Config, Diagnostic};

#[derive(Serialize)]
struct Verdict<'a> {
    valid: bool,
    problems: &'a [Diagnostic],
    resources: Vec<Resource<'a>>,
}

#[derive(Serialize, PartialEq)]
struct Resource<'a> {
    name: String,
    backend: &'a str,
}

pub fn check(common: &Common, output: &Output) -> Exit {
    if output.json {
        let result = common.source().load();
        let resources = result.as_ref().map(resources).unwrap_or_default();
        let verdict = Verdict { valid: result.is_ok(), problems: diagnostics(&result), resources };
        return output::print_json(
            &verdict,
            if verdict.valid { Exit::Fine } else { Exit::BadUsage },
        );
    }
    let Some(config) = load_config(common) else { return Exit::BadUsage };
    let mut text = format!("{} is valid", output::printable(&common.config.to_string_lossy()));
    for Resource { name, backend } in resources(&config) {
        text += &format!("\n  {name} from {backend}");
    }
    output::print(&text, Exit::Fine)
}

/// Each name once, defaults included.
fn resources(config: &Config) -> Vec<Resource<'_>> {
    let mut resources = Vec::new();
    for backend in &config.backends {
        for entry in &backend.entries {
            let resource = Resource { name: entry.name.to_string(), backend: &backend.name };
            if !resources.contains(&resource) {
                resources.push(resource);
            }
        }
    }
    resources
}
