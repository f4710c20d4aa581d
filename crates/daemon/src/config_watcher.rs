//! Reads the config again when it changes.
//!
//! It polls, on a thread of its own. That follows any chain of links, as in a ConfigMap's volume,
//! and a slow file system cannot hold up admission. inotify only says when a poll is worth it.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use devplug_config::{Config, Diagnostic};
use devplug_node::FileVersion;
use futures_util::StreamExt;
use inotify::{Inotify, WatchMask, Watches};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::settings::ConfigSource;

/// A change counts when the file has been the same for this long, so that half of one is not read.
const SETTLING: Duration = Duration::from_millis(250);
/// For what inotify misses, such as a link further up or another host's write.
const POLL: Duration = Duration::from_secs(10);

type Loaded = Result<Config, Vec<Diagnostic>>;

#[derive(PartialEq, Eq)]
enum Prompt {
    Look,
    Reload,
}

pub(crate) struct ConfigWatcher {
    prompts: mpsc::Sender<Prompt>,
    loads: UnboundedReceiver<Loaded>,
    _events: Option<AbortOnDropHandle<()>>,
}

impl ConfigWatcher {
    /// Its first result may be the config that is in force already.
    pub(crate) fn start(source: ConfigSource) -> io::Result<Self> {
        let ((prompts, inbox), (sender, loads)) = (mpsc::channel(), unbounded_channel());
        // A pipe has been read to its end, and opening it again would block.
        if source.path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir()) {
            return Ok(Self { prompts, loads, _events: None });
        }
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 4096])).ok();
        let watches = events.as_ref().map(inotify::EventStream::watches);
        let deliver = move |loaded: Loaded| drop(sender.send(loaded));
        let poller = thread::Builder::new().name("config".into());
        poller.spawn(move || poll(&source, watches, &inbox, deliver))?;
        let relay = prompts.clone();
        let events = events.map(|mut events| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                while events.next().await.is_some() && relay.send(Prompt::Look).is_ok() {}
            }))
        });
        Ok(Self { prompts, loads, _events: events })
    }

    /// Reads the file at once, changed or not.
    pub(crate) fn reload(&self) {
        let _ = self.prompts.send(Prompt::Reload);
    }

    /// `None` if the config is a pipe. Cancelling it loses nothing.
    pub(crate) async fn next(&mut self) -> Option<Loaded> {
        self.loads.recv().await
    }
}

fn poll(
    source: &ConfigSource,
    mut watches: Option<Watches>,
    inbox: &mpsc::Receiver<Prompt>,
    deliver: impl Fn(Loaded),
) {
    let (mut loaded, mut last) = (None, (FileVersion::of(&source.path), std::time::Instant::now()));
    let mut unread = false;
    loop {
        let is_watched = watches.as_mut().is_some_and(|watches| watch(watches, &source.path));
        let is_calm = is_watched && loaded == Some(FileVersion::of(&source.path));
        let prompt = match inbox.recv_timeout(if is_calm { POLL } else { SETTLING }) {
            Err(RecvTimeoutError::Disconnected) => return,
            result => result.ok(),
        };
        let now = FileVersion::of(&source.path);
        if now != last.0 {
            last = (now, std::time::Instant::now());
        }
        let is_new = loaded != Some(now) && last.1.elapsed() >= SETTLING;
        let is_retry = unread && prompt.is_none() && loaded == Some(now);
        if prompt == Some(Prompt::Reload) || is_new || is_retry {
            let result = source.load();
            // A file that could not be read has no line to blame, and may be readable next time.
            let is_unread =
                |errors: &Vec<Diagnostic>| errors.iter().all(|error| error.line.is_none());
            unread = result.as_ref().is_err_and(is_unread);
            if !(is_retry && unread) {
                deliver(result);
            }
            loaded = Some(now);
        }
    }
}

/// Watches the file, and its directory for another to take its name. Returns whether it could.
fn watch(watches: &mut Watches, path: &Path) -> bool {
    let dir = std::path::absolute(path).ok().and_then(|path| path.parent().map(PathBuf::from));
    let names = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
    let contents = WatchMask::MODIFY | WatchMask::ATTRIB | WatchMask::MOVE_SELF;
    dir.is_some_and(|dir| watches.add(dir, names).is_ok()) && watches.add(path, contents).is_ok()
}
