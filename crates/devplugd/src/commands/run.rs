//! `devplugd run`.

use std::io;
use std::sync::Arc;

use devplug_hotplug::Hotplug;
use devplug_kubelet::{Kubelet, Rank};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tracing::{error, info};

use crate::cli::Common;
use crate::config::Config;
use crate::daemon::Daemon;
use crate::reload::{self, Reloader};
use crate::{Exit, control, metrics, sriovdp, systemd};

pub fn run(common: &Common, pod_uid: Option<&str>) -> Exit {
    devplug_worker::share_heap();
    let rank = Rank::claim(&common.layout(), pod_uid);
    // The operator restarts us after each change, so one bad policy would stop every pool.
    let fall_back = || common.sriovdp.as_ref().and_then(|_| reload::last_good(common));
    let config = super::report(common.source().load(), common).or_else(fall_back);
    let Some(config) = config else { return Exit::BadUsage };
    super::block_on(async {
        match until_signal(serve(common, config, rank)).await {
            Ok(signal) => {
                info!(signal, "stopping");
                Exit::Fine
            }
            Err(error) => {
                error!(%error, "cannot go on");
                Exit::Failed
            }
        }
    })
}

async fn until_signal(
    work: impl Future<Output = io::Result<std::convert::Infallible>>,
) -> io::Result<&'static str> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        _ = terminate.recv() => Ok("SIGTERM"),
        _ = interrupt.recv() => Ok("SIGINT"),
        Err(error) = work => Err(error),
    }
}

/// Returns only when being restarted beats going on.
async fn serve(
    common: &Common,
    config: Config,
    rank: Rank,
) -> io::Result<std::convert::Infallible> {
    let hangups = signal(SignalKind::hangup())?;
    info!(version = env!("CARGO_PKG_VERSION"), instance = %common.instance, config = common.config.to_str(), "starting");
    // Before the first scan, so that no change falls between the two.
    let hotplug = Hotplug::start();
    let kubelet = Kubelet::start(common.layout()).await;
    let daemon = Arc::new(Daemon::new(common, &config, kubelet.clone()));
    let reloader = Reloader::start(common, config, hotplug, &daemon)?;
    tokio::spawn(control::serve(common, Arc::clone(&daemon)));
    tokio::spawn(metrics::serve(Arc::clone(&daemon)));
    tokio::spawn(systemd::report(daemon.progress.subscribe()));
    let (turns, upcoming) = mpsc::channel(1);
    let before_serving = async || {
        daemon.dra.adopt();
        let (done, wait) = oneshot::channel();
        let _ = turns.send(done).await;
        let _ = wait.await;
        daemon.cordons.adopt().await;
        if common.sriovdp.as_ref().is_some_and(|settings| settings.use_cdi) {
            sriovdp::remove_specs(&common.cdi_dir);
        }
    };
    tokio::select! {
        error = kubelet.take_turns(rank, daemon.progress.subscribe(), before_serving) => Err(error),
        error = reloader.run(hangups, upcoming) => Err(error),
        never = daemon.dra.run() => Ok(never),
    }
}
