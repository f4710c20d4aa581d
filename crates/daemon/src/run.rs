//! This module starts every part of the daemon, and runs them until a signal comes.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use devplug_hotplug::Hotplug;
use devplug_node::{Candidate, Rank};
use futures_util::future::{OptionFuture, join, select_all};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::daemon::Daemon;
use crate::pipeline::EarlyWorkers;
use crate::reload::{FirstConfig, Reloader};
use crate::settings::{RunSettings, Settings};
use crate::{boot_service, control, metrics, node_problems, systemd};

/// A daemon that stops gives its resources this long to leave the kubelet.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(3);

/// Why the daemon stopped without a signal.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The config is refused, and no earlier one was saved. Its errors are in the log.
    #[error("the config is refused")]
    Config,
    /// The daemon cannot recover from this error, and is better restarted.
    #[error(transparent)]
    Fatal(#[from] io::Error),
}

/// Serves until SIGTERM or SIGINT.
///
/// Run this on a single-threaded runtime, before the process has other threads. A worker dies with
/// the thread that started it, and the DRA front end must not run in parallel with the pipelines.
pub async fn run(settings: &Settings, run: &RunSettings) -> Result<(), RunError> {
    set_up_process();
    let mut workers = EarlyWorkers::default();
    let (rank, first) = match run.until_pod {
        Some(_) => (Rank::BOOT_SERVICE, FirstConfig::last_good(settings).await),
        None => {
            let rank = Rank::load_or_create(&settings.layout, run.pod_uid.as_deref());
            let loaded = settings.log.report_all(settings.config.load());
            if let Ok(config) = &loaded {
                workers = EarlyWorkers::start(config, settings).await;
            }
            (rank, FirstConfig::choose(loaded, settings).await)
        }
    };
    let first = first.ok_or(RunError::Config)?;
    let (mut stop, hangups) = (pin!(stop_signal()?), signal(SignalKind::hangup())?);
    info!(version = env!("CARGO_PKG_VERSION"), instance = %settings.layout.instance, config = settings.config.path.to_str(), "starting");
    // Events are collected from before the first scan, so that no change falls between the two.
    let (hotplug, daemon) = tokio::select! {
        () = &mut stop => return Ok(()),
        both = join(Hotplug::start(), Daemon::start(settings, run, &first.config)) => both,
    };
    let daemon = Arc::new(daemon?);
    let installer = run.installs_boot_service.as_ref().zip(run.pod_uid.as_ref());
    let installing = installer.map(|(pod, uid)| {
        boot_service::keep_installed(Arc::clone(&daemon), pod.clone(), uid.clone())
    });
    let replaced = run.until_pod.map(|limit| boot_service::until_replaced(&daemon, limit));
    tokio::select! {
        () = stop => {}
        Some(()) = OptionFuture::from(installing) => {}
        Some(()) = OptionFuture::from(replaced) => {}
        Err(error) = serve(&daemon, first, rank, (hotplug, workers), hangups) => return Err(error.into()),
    }
    let _ = timeout(WITHDRAWAL_TIMEOUT, daemon.front_ends.device_plugins.until_withdrawn()).await;
    #[cfg(feature = "cluster")]
    if let Some((pod, uid)) = installer {
        boot_service::remove_if_uninstalled(&daemon, pod, uid).await;
    }
    Ok(())
}

/// Begins to catch SIGTERM and SIGINT, and returns a future that is ready after the first of them.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        info!(signal, "stopping");
    })
}

fn set_up_process() {
    // The other threads seldom work.
    devplug_worker::share_heaps(1);
    // A task that panics would otherwise be gone for good while the process lives on.
    std::panic::set_hook(Box::new(|panic| {
        error!(panic = panic.to_string(), "the daemon panicked");
        devplug_logging::flush();
        std::process::exit(1);
    }));
    // A handover needs about five file descriptors for each resource.
    if let Err(error) =
        getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard))
    {
        warn!(%error, "cannot raise the limit on open files");
    }
}

async fn serve(
    daemon: &Arc<Daemon>,
    first: FirstConfig,
    rank: Rank,
    (hotplug, workers): (Hotplug, EarlyWorkers),
    hangups: Signal,
) -> io::Result<Infallible> {
    let Daemon {
        settings: Settings { layout, config, .. },
        node,
        front_ends,
        backends,
        cordons,
        ..
    } = &**daemon;
    #[cfg(feature = "cluster")]
    // The boot service has no access to the API server. It goes by the saved labels and cordons.
    if daemon.run.until_pod.is_none() {
        tokio::spawn(crate::cluster::run(Arc::clone(daemon)));
    }
    if daemon.run.awaits_devices {
        tokio::spawn(devplug_boot_service::delay_kubelet(node).await);
    }
    let reloader = Reloader::start(first, hotplug, workers, daemon).await?;
    tokio::spawn(node_problems::watch(Arc::clone(daemon)));
    tokio::spawn(control::serve(Arc::clone(daemon)));
    tokio::spawn(metrics::serve(Arc::clone(daemon)));
    tokio::spawn(systemd::report(Arc::clone(daemon), backends.progress.subscribe()));

    let (handovers, handover_requests) = mpsc::channel(1);
    // A new leader reads what the previous one left: its grants, its configs and its cordons.
    let before_leading = async || {
        node.allocations.catch_up().await;
        let (done, configs_are_read) = oneshot::channel();
        let _ = handovers.send(done).await;
        let _ = tokio::join!(configs_are_read, cordons.reload());
        config.importer.iter().for_each(|importer| importer.remove_leftovers(&layout.cdi_dir));
    };
    let front_ends = front_ends.all();
    let candidate =
        Candidate::new(Arc::clone(layout), Arc::clone(&node.election), rank, front_ends.clone());
    tokio::select! {
        never = candidate.run(backends.progress.subscribe(), || backends.offered_devices(), before_leading) => Ok(never),
        error = reloader.run(hangups, handover_requests) => Err(error),
        (error, ..) = select_all(front_ends.iter().map(|front_end| front_end.run())) => Err(error),
        never = cordons.keep_saved(node.election.leadership()) => Ok(never),
    }
}
