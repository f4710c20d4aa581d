//! These are the messages of the control socket, and how they are sent.

use std::io;
use std::time::Duration;

use devplug_sdk::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::settings::Settings;

/// The reason of a cordon may have this many characters.
pub const MAX_REASON: usize = 500;
/// A connection may last this long.
pub(super) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// All but the first are answered with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "lowercase")]
pub enum Request {
    Readiness,
    Status,
    Explain { name: String, resource: Option<String> },
    Topology,
    Metrics,
    Cordon { target: Target, reason: String },
    Uncordon { target: Target },
}

#[derive(Serialize, Deserialize)]
pub struct Readiness {
    pub ready: bool,
    pub reason: String,
    #[serde(default)]
    pub(super) serving: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    pub device: String,
    pub backend: Option<String>,
}

/// It is JSON output too.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub backend: String,
    pub device: String,
    pub was_cordoned: bool,
    /// The reasons of the faults that were cleared.
    pub cleared: Vec<String>,
    /// Whether the state directory has it.
    pub saved: bool,
    /// How the device and its parts are now.
    pub devices: Vec<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub id: String,
    pub healthy: bool,
    pub summary: String,
}

/// A socket's path may have only 107 bytes.
pub(super) fn prefix(settings: &Settings) -> String {
    format!("{}-", text::digest(&settings.layout.instance.to_string()))
}

pub(super) fn line(message: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(message)? + "\n")
}

pub(super) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(line(message)?.as_bytes()).await
}

pub(super) async fn receive<T: DeserializeOwned>(
    stream: &mut UnixStream,
    limit: u64,
) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(limit)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
