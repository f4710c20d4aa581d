//! These commands print text for another program: `completions`, `metrics` and `schema`.

use std::collections::BTreeMap;

use clap::CommandFactory;
use clap_complete::Shell;
use devplug_config::{reference, schema};
use devplug_daemon::Settings;
use devplug_daemon::control::{self, Request};
use devplug_status::escape;

use super::exit::Exit;
use super::{check, output};
use crate::cli::{Cli, Output};

pub fn completions(shell: Shell) -> Exit {
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "devplugd", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end(), Exit::Success)
}

pub async fn metrics(settings: &Settings) -> Exit {
    let text = control::ask::<String>(settings, &Request::Metrics).await;
    output::show(text, &Output { json: false }, |text| escape::metrics(text.trim_end()))
}

/// Prints the config's schema. If `--config` is given, the backends of that config's libraries are
/// included.
pub async fn schema(settings: &Settings, as_markdown: bool) -> Exit {
    let builtins =
        settings.config.features.backends.iter().map(|one| (one.name.to_owned(), (one.describe)()));
    let mut known = BTreeMap::from_iter(builtins);
    if settings.config.is_named {
        let config = settings.log.report_all(check::load(settings).await).ok();
        let Some(config) = config else { return Exit::BadUsage };
        known.extend(
            config.backends.into_iter().filter_map(|one| Some((one.name, one.description?))),
        );
    }
    match as_markdown {
        true => output::print(&reference::render(&known), Exit::Success),
        false => output::print_json(&schema::render(&known), Exit::Success),
    }
}
