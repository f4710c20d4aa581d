//! `devplugd clean` removes an instance's files from the node.

mod files;
mod holders;
mod probes;
mod records;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use devplug_daemon::{Settings, control};
use devplug_node::socket;
use devplug_status::escape::printable;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::exit::Exit;
use super::output;
use crate::cli::CleanArgs;
use records::Records;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub async fn clean(settings: &Settings, args: &CleanArgs) -> Exit {
    let outcome = match args.wait {
        true => clean_and_stay(settings, args).await,
        false => try_clean(settings, args).await,
    };
    outcome.map_or_else(|error| output::fail(&error, Exit::Failed), |()| Exit::Success)
}

/// Tries until the node is clean, and answers probes until a signal comes. A DaemonSet would
/// restart a command that exits.
async fn clean_and_stay(settings: &Settings, args: &CleanArgs) -> Result<(), String> {
    let stop = devplug_daemon::stop_signal().map_err(|error| error.to_string())?;
    let outcome = watch::Sender::new(Err("the node is being cleaned".to_owned()));
    let probes = probes::serve(settings, outcome.subscribe()).map_err(|error| {
        format!("cannot make a socket in {}: {error}", settings.run_dir.display())
    })?;
    let keep_trying = async {
        while let Err(reason) = try_clean(settings, args).await {
            if outcome.borrow().as_ref().err() != Some(&reason) {
                output::print_error(&format!("waiting: {}", printable(&reason)));
                outcome.send_modify(|outcome| *outcome = Err(reason));
            }
            sleep(RETRY_INTERVAL).await;
        }
        // Nothing is removed after this, since any new file is that of a new installation.
        outcome.send_modify(|outcome| *outcome = Ok(()));
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        () = stop => outcome.borrow().clone(),
        never = keep_trying => match never {},
        never = probes => match never {},
    }
}

async fn try_clean(settings: &Settings, args: &CleanArgs) -> Result<(), String> {
    // After a reboot, the boot service would wait for a daemon's pod, and this for the service.
    if args.wait {
        let layout = settings.layout.clone();
        spawn_blocking(move || files::remove_boot_service(&layout))
            .await
            .map_err(|e| e.to_string())??;
    }
    let own = settings.clone();
    let records = spawn_blocking(move || Records::read(&own)).await.map_err(|e| e.to_string())?;
    if !args.force {
        // A running daemon is the better reason, and the kubelet may be slow to answer.
        refuse_if_running(settings, &records).await?;
        holders::refuse_if_held(settings, &records).await?;
    }
    refuse_if_running(settings, &records).await?;
    let mut dead_sockets = sockets(settings, &records);
    for path in control::cleaner_sockets(settings) {
        dead_sockets.extend((!socket::is_listening(&path).await).then_some(path));
    }
    let (layout, nfd_dir) = (settings.layout.clone(), args.nfd_dir.clone());
    let remove = move || files::remove(&layout, &records, dead_sockets, nfd_dir.as_deref());
    spawn_blocking(remove).await.map_err(|error| error.to_string())??;
    #[cfg(feature = "cluster")]
    if devplug_daemon::cluster::withdraw(settings).await? {
        output::print("Its labels, condition and NodeDevices object are gone.", Exit::Success);
    }
    output::print(
        &format!("Instance {} is gone from this node.", settings.layout.instance),
        Exit::Success,
    );
    Ok(())
}

/// The election shows a daemon in any pod. The sockets also show one that cannot take part in it.
async fn refuse_if_running(settings: &Settings, records: &Records) -> Result<(), String> {
    let mut is_running = settings.layout.has_daemon();
    for path in sockets(settings, records) {
        is_running |= socket::is_listening(&path).await;
    }
    let instance = &settings.layout.instance;
    match is_running {
        true => Err(format!("a daemon of instance {instance} is running; stop it first")),
        false => Ok(()),
    }
}

/// Returns the sockets that the instance's daemons have, or had.
fn sockets(settings: &Settings, records: &Records) -> Vec<PathBuf> {
    let layout = &settings.layout;
    let of_drivers = records
        .drivers()
        .map(|driver| socket::list(&layout.registry_dir(), &layout.dra_socket_prefix(driver)));
    let lists = [socket::list(&layout.plugin_dir, &layout.socket_prefix())];
    let lists = lists.into_iter().chain(of_drivers).chain([control::daemon_sockets(settings)]);
    let mut all = Vec::from_iter(lists.flatten().flatten());
    all.sort();
    all.dedup();
    all
}
