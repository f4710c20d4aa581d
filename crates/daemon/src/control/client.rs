//! The commands use this client to reach the daemon on its control socket.

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use devplug_node::socket;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::protocol::{
    CLEANER_SUFFIX, CONNECTION_TIMEOUT, Readiness, Request, receive, send, socket_prefix,
};
use crate::settings::Settings;

const MAX_REPLY: u64 = 256 << 20;
/// A daemon that is not stuck says well within this time whether it is the leader.
const READINESS_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a request to the daemon failed.
pub enum RequestError {
    /// No daemon is running.
    NoDaemon(String),
    /// A daemon may be running, but it is stuck or this user may not ask it.
    Unreachable(String),
    /// The daemon refused the request, for this reason.
    Refused(String),
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::NoDaemon(text) | Self::Unreachable(text) | Self::Refused(text)) = self;
        f.write_str(text)
    }
}

/// Returns the sockets that the instance's daemons have, or had, oldest first.
pub fn daemon_sockets(settings: &Settings) -> io::Result<Vec<PathBuf>> {
    let mut paths = socket::list(&settings.run_dir, &socket_prefix(settings))?;
    paths.retain(|path| !is_cleaner(path));
    Ok(paths)
}

/// Returns the sockets that the instance's `devplugd clean --wait` has, or had.
pub fn cleaner_sockets(settings: &Settings) -> Vec<PathBuf> {
    let paths = socket::list(&settings.run_dir, &socket_prefix(settings)).unwrap_or_default();
    paths.into_iter().filter(|path| is_cleaner(path)).collect()
}

fn is_cleaner(socket: &Path) -> bool {
    socket.to_string_lossy().ends_with(CLEANER_SUFFIX)
}

/// Asks the instance's newest daemon, or its `devplugd clean --wait`, whether it is ready.
pub async fn readiness(settings: &Settings) -> io::Result<Readiness> {
    let mut last = io::Error::from(ErrorKind::NotFound);
    for path in socket::list(&settings.run_dir, &socket_prefix(settings))?.iter().rev() {
        match UnixStream::connect(path).await {
            Ok(stream) => return exchange(stream, &Request::Readiness).await,
            Err(error) => last = error,
        }
    }
    Err(last)
}

/// Sends a request to the instance's leader, or to its newest daemon if there is no leader.
pub async fn ask<T: DeserializeOwned>(
    settings: &Settings,
    request: &Request,
) -> Result<T, RequestError> {
    let paths = daemon_sockets(settings).map_err(|error| describe_error(settings, &error))?;
    let mut chosen: Result<&Path, io::Error> = Err(ErrorKind::NotFound.into());
    for path in paths.iter().rev() {
        match (call::<Readiness>(path, &Request::Readiness, READINESS_TIMEOUT).await, &chosen) {
            (Ok(Readiness { serving: true, .. }), _) => {
                chosen = Ok(path);
                break;
            }
            (Ok(_), Err(_)) => chosen = Ok(path),
            (Err(error), Err(last)) if means_no_daemon(last) => chosen = Err(error),
            _ => {}
        }
    }
    let reply = async { call::<Result<T, String>>(chosen?, request, CONNECTION_TIMEOUT).await };
    reply.await.map_err(|error| describe_error(settings, &error))?.map_err(RequestError::Refused)
}

async fn call<T: DeserializeOwned>(
    path: &Path,
    request: &Request,
    limit: Duration,
) -> io::Result<T> {
    let round_trip = async { exchange(UnixStream::connect(path).await?, request).await };
    timeout(limit, round_trip).await?
}

async fn exchange<T: DeserializeOwned>(mut stream: UnixStream, request: &Request) -> io::Result<T> {
    send(&mut stream, request).await?;
    receive(&mut stream, MAX_REPLY).await
}

fn means_no_daemon(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

fn describe_error(settings: &Settings, error: &io::Error) -> RequestError {
    let (instance, dir) = (&settings.layout.instance, settings.run_dir.display());
    if means_no_daemon(error) {
        let count =
            |prefix: &str| socket::list(&settings.run_dir, prefix).map_or(0, |paths| paths.len());
        let has_others = count("") > count(&socket_prefix(settings));
        let hint = if has_others { "; another instance has, so try --instance" } else { "" };
        return RequestError::NoDaemon(format!(
            "no daemon of instance {instance} has a socket in {dir}{hint}"
        ));
    }
    RequestError::Unreachable(match error.kind() {
        ErrorKind::PermissionDenied => {
            format!("only root and its owner may ask the daemon in {dir}")
        }
        ErrorKind::TimedOut => {
            "the daemon does not answer, and may be blocking the admission of every pod".to_owned()
        }
        ErrorKind::UnexpectedEof => "the daemon hung up; it may be of an older release".to_owned(),
        _ => format!("cannot ask the daemon in {dir}: {error}"),
    })
}
