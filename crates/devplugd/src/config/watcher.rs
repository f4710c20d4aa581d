//! Reads the config again when it changes.
//!
//! It polls, on a thread of its own. That follows any chain of links, as in a ConfigMap's volume,
//! and a slow file system cannot hold up admission.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Config, Diagnostic, Source};

/// A change counts when the file has been the same for two polls, so that half of one is not read.
const POLL: Duration = Duration::from_millis(250);

type Loaded = Result<Config, Vec<Diagnostic>>;

pub struct Watcher {
    requests: mpsc::Sender<()>,
    loads: UnboundedReceiver<Loaded>,
}

impl Watcher {
    /// Its first result may be the config that is in force already.
    pub fn start(source: Source) -> io::Result<Self> {
        let path = source.path.clone();
        let (requests, asked) = mpsc::channel();
        let (sender, loads) = unbounded_channel();
        // A pipe has been read to its end, and opening it again would block.
        if path.is_file() {
            thread::Builder::new().name("config".into()).spawn(move || {
                let (mut loaded, mut last) = (None, stamp(&path));
                loop {
                    let is_asked = match asked.recv_timeout(POLL) {
                        Err(RecvTimeoutError::Disconnected) => return,
                        result => result.is_ok(),
                    };
                    let now = stamp(&path);
                    if is_asked || (now == last && loaded != Some(now)) {
                        loaded = Some(now);
                        let _ = sender.send(source.load());
                    }
                    last = now;
                }
            })?;
        }
        Ok(Self { requests, loads })
    }

    /// Reads the file at once, changed or not.
    pub fn reload(&self) {
        let _ = self.requests.send(());
    }

    /// `None` if the config is no regular file. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<Loaded> {
        self.loads.recv().await
    }
}

fn stamp(path: &Path) -> Option<(u64, u64, u64, i64, i64)> {
    path.metadata()
        .ok()
        .map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
