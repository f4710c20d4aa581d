//! The targets in `fuzz/` call these functions.

use std::path::Path;

use clap::Parser;
use devplug_config::Diagnostic;
use devplug_daemon::ConfigSource;
pub use devplug_daemon::fuzzing::read_state;
use devplug_inventory::Entry;

use crate::cli::Import;
use crate::features::FEATURES;

#[derive(Parser)]
struct ImportCommand {
    #[command(subcommand)]
    what: Import,
}

/// Returns the entries of each backend in a config file, or the errors.
pub fn load_config(path: &Path) -> Result<Vec<Vec<Entry>>, Vec<String>> {
    let source =
        ConfigSource { path: path.into(), is_named: true, importer: None, features: FEATURES };
    Ok(source
        .load()
        .map_err(rendered)?
        .backends
        .into_iter()
        .map(|backend| backend.entries)
        .collect())
}

/// Returns what `devplugd import` prints with these arguments, or the errors.
pub fn import(arguments: &[&str]) -> Result<String, Vec<String>> {
    let command = ImportCommand::try_parse_from(["import"].iter().chain(arguments));
    let command = command.map_err(|error| vec![error.to_string()])?;
    let (input, importer) = command.what.input_and_importer();
    let config = importer.load(&input.file, input.key.as_deref(), FEATURES).map_err(rendered)?;
    Ok(config.text.trim_end().to_owned())
}

fn rendered(errors: Vec<Diagnostic>) -> Vec<String> {
    errors.into_iter().map(|error| error.rendered).collect()
}
