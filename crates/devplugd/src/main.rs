//! The `devplugd` command.

mod backends;
mod cli;
mod commands;
mod config;
mod control;
mod import;
mod logging;
mod pipeline;
mod reload;
mod sriovdp;
mod state;
mod systemd;

use std::process::ExitCode;

use cli::{Cli, Command};

/// How a command went, as its exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Fine = 0,
    Failed = 1,
    BadUsage = 2,
}

fn main() -> ExitCode {
    let cli = Cli::read();
    logging::start(&cli.common);
    let exit = match &cli.command {
        Command::Run(serving) | Command::Sriovdp { serving, .. } => {
            commands::run(&cli.common, serving.pod_uid.as_deref())
        }
        Command::Import(what) => commands::import(&cli.common, what),
        Command::Check(output) => commands::check(&cli.common, output),
        Command::Devices(output) => commands::devices(&cli.common, output),
        Command::Verify(what) => commands::verify(&cli.common, what),
        Command::Probe { what, timeout } => commands::probe(&cli.common, *what, *timeout),
        Command::CopyLibraries { dir, from } => commands::copy_libraries(from, dir),
        Command::Worker { backend, library } => commands::worker(backend, library.as_deref()),
    };
    ExitCode::from(exit as u8)
}
