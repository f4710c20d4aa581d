//! `devplugd run`.

use std::io;

use devplug_hotplug::Hotplug;
use devplug_kubelet::Kubelet;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{error, info};

use crate::Exit;
use crate::cli::Common;
use crate::config::Config;
use crate::pipeline::{Report, Scanner, publish};
use crate::state::Access;

pub fn run(common: &Common) -> Exit {
    super::with_config(common, async |config| match until_signal(serve(common, config)).await {
        Ok(signal) => {
            info!(signal, "stopping");
            Exit::Fine
        }
        Err(error) => {
            error!(%error, "cannot go on");
            Exit::Failed
        }
    })
}

async fn until_signal(work: impl Future<Output = io::Error>) -> io::Result<&'static str> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok("SIGTERM"),
        _ = interrupt.recv() => Ok("SIGINT"),
        error = work => Err(error),
    }
}

/// Returns only if a pipeline ends, which is a bug. Being restarted beats serving a frozen list.
async fn serve(common: &Common, config: Config) -> io::Error {
    info!(version = env!("CARGO_PKG_VERSION"), instance = %common.instance, config = common.config.to_str(), "starting");
    // Before the first scan, so that no change falls between the two.
    let hotplug = Hotplug::start();
    let kubelet = Kubelet::start(common.layout()).await;
    let mut tasks: JoinSet<()> = JoinSet::new();
    for backend in config.backends {
        let (reports, reader) = watch::channel(Report::default());
        let mailbox = hotplug.subscribe(backend.description.triggers.clone());
        tasks.spawn(
            Scanner::new(&backend, common, Access::Write, kubelet.holds()).run(mailbox, reports),
        );
        let front = kubelet.front(&backend.name);
        tasks.spawn(publish(backend, reader, kubelet.holds(), front));
    }
    match tasks.join_next().await {
        Some(Err(panic)) => panic.into(),
        _ => io::Error::other("a backend's pipeline ended"),
    }
}
