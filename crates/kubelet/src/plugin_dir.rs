//! Says when to look at the plugin directory, or one within it, again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use inotify::{EventStream, Inotify, WatchMask};
use tokio::sync::watch;
use tracing::warn;

/// inotify misses a directory that does not exist yet, or was replaced.
const POLL: Duration = Duration::from_secs(1);

/// Tells a file from a later one of the same name. Inode numbers alone are reused at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity(u64, u64, i64, i64);

impl Identity {
    /// `None` if there is no such file.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|m| Self(m.dev(), m.ino(), m.mtime(), m.mtime_nsec()))
    }
}

/// Ticks each second, and whenever a file whose name ends in `suffix` sees an event of `mask`.
pub(crate) fn watch(dir: PathBuf, suffix: &'static str, mask: WatchMask) -> watch::Receiver<()> {
    let (tick, ticks) = watch::channel(());
    let mut events = Inotify::init()
        .and_then(|inotify| inotify.into_event_stream([0; 4096]))
        .inspect_err(
            |error| warn!(%error, "cannot use inotify; changes may take a second to notice"),
        )
        .ok();
    // Adding the same directory again changes nothing.
    let add = move |events: &Option<EventStream<_>>| {
        drop(events.as_ref().map(|e| e.watches().add(&dir, mask)))
    };
    add(&events);
    tokio::spawn(async move {
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = poll.tick() => add(&events),
                Some(Ok(event)) = async { events.as_mut()?.next().await } => {
                    if event.name.is_some_and(|name| !name.as_encoded_bytes().ends_with(suffix.as_bytes())) {
                        continue;
                    }
                }
            }
            if tick.send(()).is_err() {
                return;
            }
        }
    });
    ticks
}
