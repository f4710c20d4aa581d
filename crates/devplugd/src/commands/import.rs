//! `devplugd import` prints the TOML for another plugin's config.

use std::path::Path;

use devplug_daemon::Settings;

use super::exit::Exit;
use super::output;
use crate::cli::Import;

pub fn import(settings: &Settings, args: &Import) -> Exit {
    let (input, importer) = args.input_and_importer();
    let file =
        if input.file.as_os_str() == "-" { Path::new(devplug_config::STDIN) } else { &input.file };
    match settings.log.report_all(importer.load(
        file,
        input.key.as_deref(),
        settings.config.features,
    )) {
        Ok(config) => output::print(config.text.trim_end(), Exit::Success),
        Err(_) => Exit::BadUsage,
    }
}
