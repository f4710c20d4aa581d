//! This module defines the messages of the control socket, and how they are sent.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_sdk::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::settings::Settings;

/// The reason of a cordon may have this many characters.
pub const MAX_REASON: usize = 500;
/// A connection may last this long.
pub(super) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The socket of `devplugd clean --wait` ends in this. It answers only probes.
pub(super) const CLEANER_SUFFIX: &str = ".clean.sock";

/// A request to the daemon. Each but `Readiness` is answered with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "lowercase")]
pub enum Request {
    /// This asks for the daemon's [`Readiness`].
    Readiness,
    /// This asks for the report of `devplugd status`.
    Status,
    /// This asks for the report of `devplugd explain`.
    Explain {
        /// The name of a device, a resource or a claim.
        name: String,
        /// The resource with regard to which the device is explained.
        resource: Option<String>,
    },
    /// This asks for the report of `devplugd topology`.
    Topology,
    /// This asks for the metrics in Prometheus's text format.
    Metrics,
    /// This takes a device out of service. The answer is a [`CordonChange`].
    Cordon {
        /// The device to cordon.
        target: Target,
        /// The admin's reason.
        reason: String,
    },
    /// This puts a device back in service and clears its faults. The answer is a [`CordonChange`].
    Uncordon {
        /// The device to uncordon.
        target: Target,
    },
}

/// The daemon's answer to a probe.
#[derive(Serialize, Deserialize)]
pub struct Readiness {
    /// Whether the daemon is ready.
    pub ready: bool,
    /// How the daemon is ready, or why it is not.
    pub reason: String,
    /// Whether the daemon is the leader.
    #[serde(default)]
    pub(super) serving: bool,
}

/// The device that `cordon` or `uncordon` applies to.
#[derive(Serialize, Deserialize)]
pub struct Target {
    /// The device's ID, PCI address or device file, or attributes such as `index=3`.
    pub device: String,
    /// The name of the device's backend, which is needed if several have such a device.
    pub backend: Option<String>,
}

/// The result of `cordon` or `uncordon`. This is also their JSON output.
#[derive(Serialize, Deserialize)]
pub struct CordonChange {
    /// The name of the device's backend.
    pub backend: String,
    /// The device ID.
    pub device: String,
    /// Whether the device was cordoned before the command.
    pub was_cordoned: bool,
    /// The reasons of the faults that were cleared.
    pub cleared: Vec<String>,
    /// Whether the change was written to the state directory.
    pub saved: bool,
    /// The state of the device and of its parts after the change.
    pub devices: Vec<DeviceState>,
}

/// The state of one device after `cordon` or `uncordon`.
#[derive(Serialize, Deserialize)]
pub struct DeviceState {
    /// The device ID.
    pub id: String,
    /// Whether the kubelet may grant the device.
    pub healthy: bool,
    /// The line that `devplugd explain` would give for the device.
    pub summary: String,
}

/// Returns how the names of an instance's sockets begin. The instance's name is hashed, because a
/// socket's path may have only 107 bytes.
pub(super) fn socket_prefix(settings: &Settings) -> String {
    format!("{}-", text::digest(&settings.layout.instance.to_string()))
}

/// Returns a new path for a control socket. An instance's sockets sort by age.
pub(super) fn new_socket(settings: &Settings, suffix: &str) -> PathBuf {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    settings.run_dir.join(format!("{}{now:014x}{suffix}", socket_prefix(settings)))
}

/// Returns a new path for the socket of `devplugd clean --wait`.
pub fn new_cleaner_socket(settings: &Settings) -> PathBuf {
    new_socket(settings, CLEANER_SUFFIX)
}

/// Answers a probe with how this process is ready, or why it is not.
pub async fn answer_probe(mut stream: UnixStream, readiness: Result<String, String>) {
    let (ready, Ok(reason) | Err(reason)) = (readiness.is_ok(), readiness);
    let request = timeout(CONNECTION_TIMEOUT, receive(&mut stream, 1 << 10)).await;
    if matches!(request, Ok(Ok(Request::Readiness))) {
        let _ = send(&mut stream, &Readiness { ready, reason, serving: false }).await;
    }
}

pub(super) fn json_line(message: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(message)? + "\n")
}

pub(super) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(json_line(message)?.as_bytes()).await
}

pub(super) async fn receive<T: DeserializeOwned>(
    stream: &mut UnixStream,
    limit: u64,
) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(limit)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
