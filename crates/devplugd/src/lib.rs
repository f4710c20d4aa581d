//! This crate is the `devplugd` command line. It stands outside the flow of devices, and starts it.
//!
//! It parses the arguments into the daemon's settings, calls the crate that does the work, and
//! prints the result. Only this crate names the backends that are built in. It is a library only so
//! that the fuzz targets can call it.

mod cli;
mod commands;
mod features;
#[cfg(fuzzing)]
pub mod fuzzing;

use std::process::ExitCode;

use devplug_logging as logging;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let exit = match cli::WorkerArgs::of_process() {
        Some(args) => {
            logging::start(
                logging::LogSettings { format: args.log_format, level: args.log_level },
                true,
            );
            commands::worker(&args)
        }
        None => {
            let (command, settings) = cli::parse();
            logging::start(settings.log, command.is_service());
            commands::run(&command, &settings)
        }
    };
    logging::flush();
    ExitCode::from(exit as u8)
}
