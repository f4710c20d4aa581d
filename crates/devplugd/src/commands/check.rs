//! `devplugd check` validates the config. It opens no device, and works on any machine.

use devplug_config::{Config, Diagnostic, diagnostics};
use devplug_daemon::offline::describe_libraries;
use devplug_daemon::{Settings, path_warnings};
use devplug_status::escape::printable;
use serde::Serialize;

use super::exit::Exit;
use super::output;
use crate::cli::Output;

#[derive(Serialize)]
struct CheckReport<'a> {
    valid: bool,
    problems: &'a [Diagnostic],
    resources: Vec<Resource<'a>>,
}

#[derive(Serialize, PartialEq)]
struct Resource<'a> {
    name: String,
    backend: &'a str,
    driver: Option<&'a str>,
}

pub async fn check(settings: &Settings, output: &Output) -> Exit {
    let mut loaded = load(settings).await;
    if let Ok(config) = &mut loaded {
        let warnings = path_warnings(config, settings).await;
        config.warnings.extend(warnings);
    }
    print_result(loaded, settings, output)
}

/// Loads the config. Unlike in `offline::load`, the errors that come from its libraries count.
pub(super) async fn load(settings: &Settings) -> Result<Config, Vec<Diagnostic>> {
    let mut config = settings.config.load()?;
    // Without labels from the user, the parts for all nodes are checked.
    if let Some(labels) = &settings.node_labels {
        config = config.select(Some(labels)).unwrap_or(config);
    }
    let errors = describe_libraries(&mut config, settings).await;
    if errors.is_empty() { Ok(config) } else { Err(errors) }
}

fn print_result(
    result: Result<Config, Vec<Diagnostic>>,
    settings: &Settings,
    output: &Output,
) -> Exit {
    if output.json {
        let resources = result.as_ref().map(resources).unwrap_or_default();
        let report =
            CheckReport { valid: result.is_ok(), problems: diagnostics(&result), resources };
        return output::print_json(
            &report,
            if report.valid { Exit::Success } else { Exit::BadUsage },
        );
    }
    let Ok(config) = settings.log.report_all(result) else { return Exit::BadUsage };
    let mut text = format!("{} is valid", printable(&settings.config.path.to_string_lossy()));
    for Resource { name, backend, driver } in resources(&config) {
        text += &format!("\n  {name} from {backend}{}", driver.map_or("", |_| ", by DRA"));
    }
    output::print(&text, Exit::Success)
}

/// Returns each resource of the config once, including the backends' default resources.
fn resources(config: &Config) -> Vec<Resource<'_>> {
    let mut resources = Vec::new();
    for backend in &config.backends {
        for entry in &backend.entries {
            let resource = Resource {
                name: entry.name.to_string(),
                backend: &backend.name,
                driver: entry.via.driver(),
            };
            if !resources.contains(&resource) {
                resources.push(resource);
            }
        }
    }
    resources
}
