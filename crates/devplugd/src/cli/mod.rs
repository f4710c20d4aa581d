//! This module parses the command line into a command and the daemon's settings.

mod commands;
mod common;
mod help;
mod sriovdp;
mod worker;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches};
use devplug_daemon::Settings;

use common::Common;

pub use commands::{
    CleanArgs, Cli, Command, CordonArgs, DevicesArgs, ExplainArgs, Import, Output, Probe,
    ReportArgs, VerifyArgs,
};
pub use worker::WorkerArgs;

/// Parses the process's arguments, or exits.
pub fn parse() -> (Command, Settings) {
    let mut definition = Cli::command();
    let names = definition.get_subcommands().map(clap::Command::get_name).chain(["help"]);
    let args = sriovdp::adapt(std::env::args_os().collect(), &Vec::from_iter(names));
    // clap copies each common option into each command, which a named command need not wait for.
    definition =
        ignore_empty_env(match args.get(1).and_then(|name| definition.find_subcommand(name)) {
            Some(named) => Common::augment_args(clap::Command::new("devplugd")).subcommand(named),
            None => help::with_grouped_commands(definition),
        });
    if args.get(1).is_some_and(|first| first == sriovdp::COMMAND) {
        // A separate instance keeps this daemon from taking over from another devplugd on the node.
        definition = definition.mut_arg("instance", |arg| arg.default_value(sriovdp::COMMAND));
    }
    let matches = definition.get_matches_from(args);
    let Cli { command, mut common } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_default = |id: &str| matches.value_source(id) == Some(ValueSource::DefaultValue);
    let mut importer = None;
    if let Command::Sriovdp { config_file, flags, .. } = &command {
        (common.config, importer) = (config_file.clone(), Some(flags.importer(true)));
        // The SR-IOV operator mounts no other directory that is both writable and persistent.
        for (id, dir) in [("state_dir", &mut common.state_dir), ("run_dir", &mut common.run_dir)] {
            if is_default(id) {
                *dir = common.plugin_dir.join("devplugd");
            }
        }
    }
    (command, common.into_settings(!is_default("config"), importer))
}

/// Makes each empty environment variable count as unset, because templates often leave one empty.
fn ignore_empty_env(command: clap::Command) -> clap::Command {
    let is_empty =
        |name: &std::ffi::OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unset =
        |arg: clap::Arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg };
    command.mut_args(unset).mut_subcommands(ignore_empty_env)
}
