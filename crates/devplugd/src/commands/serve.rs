//! These commands run until they are stopped: the daemon, the worker that it starts for a
//! backend, and the supervisor of MPS.

use devplug_daemon::{RunError, RunSettings, Settings};
use tracing::error;

use super::exit::Exit;
use crate::cli::WorkerArgs;
use crate::features::FEATURES;

pub async fn daemon(settings: &Settings, run: &RunSettings) -> Exit {
    match devplug_daemon::run(settings, run).await {
        Ok(()) => Exit::Success,
        Err(RunError::Config) => Exit::BadUsage,
        Err(RunError::Fatal(error)) => {
            error!(%error, "cannot go on");
            Exit::Failed
        }
    }
}

#[cfg(feature = "nvidia")]
pub async fn mps(root: &std::path::Path, interval: std::time::Duration) -> Exit {
    let supervise = async {
        let stop = devplug_daemon::stop_signal()?;
        devplug_mps::supervise(&std::path::absolute(root)?, interval, stop).await
    };
    match supervise.await {
        Ok(()) => Exit::Success,
        Err(error) => {
            error!(%error, "cannot go on");
            Exit::Failed
        }
    }
}

pub fn worker(WorkerArgs { backend: name, library, .. }: &WorkerArgs) -> Exit {
    let result = match (library, FEATURES.backend(name)) {
        (Some(path), _) => devplug_worker::serve(name, |host| devplug_worker::load(path, host)),
        (None, Some(builtin)) => devplug_worker::serve(name, builtin.start),
        (None, None) => {
            error!(backend = name, "no such backend");
            return Exit::BadUsage;
        }
    };
    match result {
        Ok(()) => Exit::Success,
        Err(error) => {
            error!(backend = name, %error, "the worker cannot talk to its daemon");
            Exit::Failed
        }
    }
}
