//! A command's side of the control socket.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use devplug_node::socket;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::protocol::{CONNECTION_TIMEOUT, Readiness, Request, prefix, receive, send};
use crate::settings::Settings;

const MAX_REPLY: u64 = 256 << 20;
/// A daemon that is not stuck says at once whether it serves.
const GREETING: Duration = Duration::from_secs(5);

/// Why there is no answer.
pub enum Failure {
    /// No daemon runs.
    Absent(String),
    /// One may run, and is stuck or not ours to ask.
    Unreachable(String),
    /// The daemon's own reason.
    Refused(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Absent(text) | Self::Unreachable(text) | Self::Refused(text)) = self;
        f.write_str(text)
    }
}

/// Asks the instance's newest daemon.
pub async fn readiness(settings: &Settings) -> io::Result<Readiness> {
    let mut last = io::Error::from(ErrorKind::NotFound);
    for path in socket::list(&settings.run_dir, &prefix(settings))?.iter().rev() {
        match UnixStream::connect(path).await {
            Ok(stream) => return exchange(stream, &Request::Readiness).await,
            Err(error) => last = error,
        }
    }
    Err(last)
}

/// Asks the instance's daemon that serves, or else its newest.
pub async fn ask<T: DeserializeOwned>(
    settings: &Settings,
    request: &Request,
) -> Result<T, Failure> {
    let paths = socket::list(&settings.run_dir, &prefix(settings))
        .map_err(|error| failure(settings, &error))?;
    let mut chosen: Result<&Path, io::Error> = Err(ErrorKind::NotFound.into());
    for path in paths.iter().rev() {
        match (call::<Readiness>(path, &Request::Readiness, GREETING).await, &chosen) {
            (Ok(Readiness { serving: true, .. }), _) => {
                chosen = Ok(path);
                break;
            }
            (Ok(_), Err(_)) => chosen = Ok(path),
            (Err(error), Err(last)) if is_absence(last) => chosen = Err(error),
            _ => {}
        }
    }
    let reply = async { call::<Result<T, String>>(chosen?, request, CONNECTION_TIMEOUT).await };
    reply.await.map_err(|error| failure(settings, &error))?.map_err(Failure::Refused)
}

async fn call<T: DeserializeOwned>(
    path: &Path,
    request: &Request,
    limit: Duration,
) -> io::Result<T> {
    let whole = async { exchange(UnixStream::connect(path).await?, request).await };
    timeout(limit, whole).await?
}

async fn exchange<T: DeserializeOwned>(mut stream: UnixStream, request: &Request) -> io::Result<T> {
    send(&mut stream, request).await?;
    receive(&mut stream, MAX_REPLY).await
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

fn failure(settings: &Settings, error: &io::Error) -> Failure {
    let (instance, dir) = (&settings.layout.instance, settings.run_dir.display());
    if is_absence(error) {
        let count =
            |prefix: &str| socket::list(&settings.run_dir, prefix).map_or(0, |paths| paths.len());
        let has_others = count("") > count(&prefix(settings));
        let hint = if has_others { "; another instance has, so try --instance" } else { "" };
        return Failure::Absent(format!(
            "no daemon of instance {instance} has a socket in {dir}{hint}"
        ));
    }
    Failure::Unreachable(match error.kind() {
        ErrorKind::PermissionDenied => {
            format!("only root and its owner may ask the daemon in {dir}")
        }
        ErrorKind::TimedOut => {
            "the daemon does not answer, and may be holding up every pod".to_owned()
        }
        ErrorKind::UnexpectedEof => "the daemon hung up; it may be of an older release".to_owned(),
        _ => format!("cannot ask the daemon in {dir}: {error}"),
    })
}
