//! The commands, and what they share.

mod check;
mod devices;
mod import;
mod output;
mod run;

use tracing::error;

use crate::cli::Common;
use crate::config::{Config, Diagnostic};
use crate::{Exit, backends};
pub use check::check;
pub use devices::devices;
pub use import::import;
pub use run::run;

pub fn worker(name: &str) -> Exit {
    let Some(builtin) = backends::find(name) else {
        error!(backend = name, "no such backend");
        return Exit::BadUsage;
    };
    match devplug_worker::serve(name, builtin.open) {
        Ok(()) => Exit::Fine,
        Err(error) => {
            error!(backend = name, %error, "the worker cannot talk to its daemon");
            Exit::Failed
        }
    }
}

/// Runs `command` on this thread, the only one that may start workers.
fn with_config(config: Option<Config>, command: impl AsyncFnOnce(Config) -> Exit) -> Exit {
    let Some(config) = config else { return Exit::BadUsage };
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let exit = runtime.block_on(command(config));
            // This drops every task, which removes the sockets and kills the workers. A write that
            // hangs on a dead disk must not keep us alive.
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            exit
        }
        Err(error) => {
            error!(%error, "cannot start");
            Exit::Failed
        }
    }
}

fn load_config(common: &Common) -> Option<Config> {
    report(common.source().load(), common)
}

/// Reports the config's errors or warnings on standard error.
fn report(result: Result<Config, Vec<Diagnostic>>, common: &Common) -> Option<Config> {
    diagnostics(&result).iter().for_each(|diagnostic| diagnostic.report(common.log_format));
    result.ok()
}

fn diagnostics(result: &Result<Config, Vec<Diagnostic>>) -> &[Diagnostic] {
    result.as_ref().map_or_else(|errors| errors, |config| &config.warnings)
}
