//! The socket on which a daemon answers commands. It is a file, because an old pod and a new one
//! share the host's ports.
//!
//! A connection carries one line of JSON each way. The two sides may be of different releases, so
//! requests and fields may only be added.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use devplug_kubelet::{Kubelet, Progress};
use devplug_sdk::text;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::cli::Common;

const MAX_LINE: u64 = 64 << 10;
/// How long a client may keep its connection.
const PATIENCE: Duration = Duration::from_secs(5);

type Progresses = watch::Receiver<BTreeMap<String, Progress>>;

#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "lowercase")]
enum Request {
    Readiness,
}

#[derive(Serialize, Deserialize)]
pub struct Readiness {
    pub ready: bool,
    pub reason: String,
}

/// Dropping it removes the file.
struct Socket {
    listener: UnixListener,
    path: PathBuf,
    owner: u32,
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Run it on the thread that admits pods, so that any answer shows that thread to be alive.
pub fn serve(
    common: &Common,
    kubelet: Kubelet,
    progress: Progresses,
) -> impl Future<Output = ()> + use<> {
    let socket = bind(common).inspect_err(|error| {
        warn!(dir = common.run_dir.to_str(), %error, "cannot make the control socket; probes will fail");
    });
    async move {
        let Ok(socket) = socket else { return };
        loop {
            match socket.listener.accept().await {
                // The file's mode is set only after it is made.
                Ok((stream, _))
                    if stream
                        .peer_cred()
                        .is_ok_and(|peer| [0, socket.owner].contains(&peer.uid())) =>
                {
                    tokio::spawn(timeout(
                        PATIENCE,
                        answer(stream, kubelet.clone(), progress.clone()),
                    ));
                }
                Ok(_) => {}
                // Out of descriptors, most likely; retrying at once would spin.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }
}

/// Asks the instance's newest daemon.
pub async fn readiness(common: &Common) -> io::Result<Readiness> {
    let mut last = io::Error::from(io::ErrorKind::NotFound);
    for path in sockets(common)?.iter().rev() {
        match UnixStream::connect(path).await {
            Ok(mut stream) => {
                send(&mut stream, &Request::Readiness).await?;
                return receive(&mut stream).await;
            }
            Err(error) => last = error,
        }
    }
    Err(last)
}

/// A socket's path may have only 107 bytes.
fn prefix(common: &Common) -> String {
    format!("{}-", text::digest(&common.instance.to_string()))
}

/// Those of the instance, oldest first.
fn sockets(common: &Common) -> io::Result<Vec<PathBuf>> {
    let prefix = prefix(common);
    let entries = fs::read_dir(&common.run_dir)?.flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    let mut paths: Vec<PathBuf> = ours.map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

fn bind(common: &Common) -> io::Result<Socket> {
    DirBuilder::new().recursive(true).mode(0o755).create(&common.run_dir)?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let path = common.run_dir.join(format!("{}{now:014x}.sock", prefix(common)));
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    let others = sockets(common)?.into_iter().filter(|other| *other != path).collect::<Vec<_>>();
    tokio::spawn(devplug_kubelet::remove_dead_sockets(others));
    Ok(Socket { listener, owner: path.metadata()?.uid(), path })
}

async fn answer(mut stream: UnixStream, kubelet: Kubelet, progress: Progresses) -> io::Result<()> {
    let Request::Readiness = receive(&mut stream).await?;
    let reply = match kubelet.readiness() {
        Ok(how) => Readiness { ready: true, reason: how.to_owned() },
        Err(mut reason) => {
            for (backend, progress) in progress.borrow().iter() {
                if matches!(progress, Progress::Pending | Progress::Failed) {
                    reason += &format!("; backend {backend} has had no good scan");
                }
            }
            Readiness { ready: false, reason }
        }
    };
    send(&mut stream, &reply).await
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut line = String::new();
    BufReader::new(stream.take(MAX_LINE)).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
