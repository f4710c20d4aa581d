//! This module reloads the config when its file, or a file of its directory, changes.
//!
//! A thread of its own polls the file. Polling follows any chain of symbolic links, as in a
//! ConfigMap's volume, and on that thread a slow file system cannot delay any list. inotify only
//! says when a poll is worthwhile. The watcher in `devplug-node` would not do, because it looks up
//! its path on the main thread.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use devplug_config::{Config, Diagnostic, directory};
use devplug_node::FileVersion;
use futures_util::StreamExt;
use inotify::{Inotify, WatchMask, Watches};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use crate::settings::ConfigSource;

/// A change counts once the file has been the same for this long, so that a half-written file is
/// not read.
const DEBOUNCE: Duration = Duration::from_millis(250);
/// Polls at this interval catch what inotify misses, such as a change to a symbolic link further up
/// the path, or a write by another machine.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// The result of loading the config, and its text if that could be read.
pub(crate) type LoadResult = (Result<Config, Vec<Diagnostic>>, Option<String>);

/// A message to the polling thread.
#[derive(PartialEq, Eq)]
enum Command {
    /// The file may have changed.
    Check,
    /// The file must be read, whether it has changed or not.
    Reload,
}

pub(crate) struct ConfigWatcher {
    commands: mpsc::Sender<Command>,
    results: UnboundedReceiver<LoadResult>,
    _events: Option<AbortOnDropHandle<()>>,
}

impl ConfigWatcher {
    /// Starts watching, if there is a file. The first result may be the config that is already in
    /// force.
    pub(crate) fn start(source: Option<ConfigSource>) -> io::Result<Self> {
        let ((commands, receiver), (sender, results)) = (mpsc::channel(), unbounded_channel());
        let Some(source) = source.filter(|source| !source.is_stream()) else {
            return Ok(Self { commands, results, _events: None });
        };
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 4096])).ok();
        let watches = events.as_ref().map(inotify::EventStream::watches);
        let deliver = move |loaded: LoadResult| drop(sender.send(loaded));
        let poller = thread::Builder::new().name("config".into());
        poller.spawn(move || poll(&source, watches, &receiver, deliver))?;
        let relay = commands.clone();
        let events = events.map(|mut events| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                while events.next().await.is_some() && relay.send(Command::Check).is_ok() {}
            }))
        });
        Ok(Self { commands, results, _events: events })
    }

    /// Has the file read at once, whether it has changed or not. Returns `false` if the config is a
    /// stream, which cannot be read again.
    pub(crate) fn reload(&self) -> bool {
        self.commands.send(Command::Reload).is_ok()
    }

    /// Returns the next result, or `None` if the config is a stream. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Option<LoadResult> {
        self.results.recv().await
    }
}

fn poll(
    source: &ConfigSource,
    mut watches: Option<Watches>,
    receiver: &mpsc::Receiver<Command>,
    deliver: impl Fn(LoadResult),
) {
    let (mut loaded, mut last) = (None, (versions(&source.path), std::time::Instant::now()));
    let mut was_unreadable = false;
    loop {
        let is_watched = watches.as_mut().is_some_and(|watches| watch(watches, &source.path));
        let is_up_to_date = is_watched && loaded == Some(versions(&source.path));
        let command =
            match receiver.recv_timeout(if is_up_to_date { POLL_INTERVAL } else { DEBOUNCE }) {
                Err(RecvTimeoutError::Disconnected) => return,
                result => result.ok(),
            };
        let now = versions(&source.path);
        if now != last.0 {
            last = (now.clone(), std::time::Instant::now());
        }
        let is_new = loaded.as_ref() != Some(&now) && last.1.elapsed() >= DEBOUNCE;
        let is_retry = was_unreadable && command.is_none() && loaded.as_ref() == Some(&now);
        if command == Some(Command::Reload) || is_new || is_retry {
            let result = source.load_with_text();
            // An error with no line number means that the file could not be read. It may be
            // readable next time.
            let is_unreadable =
                |errors: &Vec<Diagnostic>| errors.iter().all(|error| error.line.is_none());
            was_unreadable = result.0.as_ref().is_err_and(is_unreadable);
            if !(is_retry && was_unreadable) {
                deliver(result);
            }
            loaded = Some(now);
        }
    }
}

/// Returns `path`, or its files if it is a directory.
fn files(path: &Path) -> Vec<PathBuf> {
    directory::files(path).unwrap_or_else(|_| vec![path.to_owned()])
}

fn versions(path: &Path) -> Vec<Option<FileVersion>> {
    files(path).iter().map(|file| FileVersion::of(file)).collect()
}

/// Watches each file, and also its directory in case another file takes the name. Returns whether
/// all watches could be added.
fn watch(watches: &mut Watches, path: &Path) -> bool {
    let names = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE;
    let contents = WatchMask::MODIFY | WatchMask::ATTRIB | WatchMask::MOVE_SELF;
    let mut watch_file = |file: &PathBuf| {
        let dir = std::path::absolute(file).ok().and_then(|file| file.parent().map(PathBuf::from));
        dir.is_some_and(|dir| watches.add(dir, names).is_ok())
            && watches.add(file, contents).is_ok()
    };
    let files = files(path);
    !files.is_empty() && files.iter().all(&mut watch_file)
}
