//! This module carries out the command that was parsed.

mod check;
mod clean;
mod copy_libraries;
mod cordon;
mod doctor;
mod exit;
mod import;
mod init;
mod output;
mod print;
mod probe;
mod reports;
mod serve;
mod verify;

use std::time::Duration;

use devplug_daemon::Settings;
use tracing::error;

use crate::cli::Command;
use exit::Exit;
pub use serve::worker;

pub fn run(command: &Command, settings: &Settings) -> Exit {
    match command {
        Command::Run(daemon_args) | Command::Sriovdp { daemon_args, .. } => {
            block_on(serve::daemon(settings, &daemon_args.settings()))
        }
        #[cfg(feature = "nvidia")]
        Command::Mps { root, interval } => block_on(serve::mps(root, *interval)),
        Command::Import(args) => import::import(settings, args),
        Command::Init { domain } => block_on(init::init(settings, domain)),
        Command::Check(output) => block_on(check::check(settings, output)),
        Command::Devices(args) => block_on(reports::devices(settings, args)),
        Command::Status { all, output } => block_on(reports::status(settings, *all, output)),
        Command::Explain(args) => block_on(reports::explain(settings, args)),
        Command::Topology(report_args) => block_on(reports::topology(settings, report_args)),
        Command::Labels(output) => block_on(reports::labels(settings, output)),
        Command::Doctor(output) => block_on(doctor::doctor(settings, output)),
        Command::Cordon { args, reason } => block_on(cordon::cordon(settings, args, Some(reason))),
        Command::Uncordon(args) => block_on(cordon::cordon(settings, args, None)),
        Command::Metrics => block_on(print::metrics(settings)),
        Command::Schema { markdown } => block_on(print::schema(settings, *markdown)),
        Command::Completions { shell } => print::completions(*shell),
        Command::Verify(args) => block_on(verify::verify(settings, args)),
        Command::Probe { what, timeout } => block_on(probe::probe(settings, *what, *timeout)),
        Command::Clean(args) => block_on(clean::clean(settings, args)),
        Command::CopyLibraries { dir, from } => copy_libraries::copy_libraries(from, dir),
    }
}

/// Runs `command` on this thread, the only one that may start workers.
fn block_on(command: impl Future<Output = Exit>) -> Exit {
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let exit = runtime.block_on(command);
            // This drops every task, which removes the sockets and kills the workers. A write that
            // hangs on a dead disk must not keep the process alive.
            runtime.shutdown_timeout(Duration::from_secs(1));
            exit
        }
        Err(error) => {
            error!(%error, "cannot start");
            Exit::Failed
        }
    }
}
