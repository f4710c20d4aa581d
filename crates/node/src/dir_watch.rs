//! Says when to look at the plugin directory, or one within it, again.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use inotify::{EventStream, Inotify, WatchMask};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

/// inotify misses a directory that does not exist yet.
const POLL: Duration = Duration::from_secs(1);
/// It also misses the move of a directory above the one that it watches.
const POLL_WHILE_WATCHING: Duration = Duration::from_secs(10);

/// Ticks now and then, and whenever a socket comes or goes in `dir`.
pub fn watch_sockets(dir: PathBuf) -> watch::Receiver<u64> {
    watch(dir, ".sock", WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE)
}

/// Ticks now and then, and whenever a file whose name ends in `suffix` sees an event of `mask`.
/// The value counts those events.
pub(crate) fn watch(dir: PathBuf, suffix: &'static str, mask: WatchMask) -> watch::Receiver<u64> {
    let (tick, ticks) = watch::channel(0);
    let mut events = Inotify::init()
        .and_then(|inotify| inotify.into_event_stream([0; 4096]))
        .inspect_err(
            |error| warn!(%error, "cannot use inotify; changes may take a second to notice"),
        )
        .ok();
    // Returns when to do it again. Adding the same directory again changes nothing.
    let add = move |events: &Option<EventStream<_>>, is_calm: bool| {
        let mask = mask | WatchMask::DELETE_SELF | WatchMask::MOVE_SELF;
        let is_watched = events.as_ref().is_some_and(|e| e.watches().add(&dir, mask).is_ok());
        Instant::now() + if is_watched && is_calm { POLL_WHILE_WATCHING } else { POLL }
    };
    let mut poll = add(&events, false);
    tokio::spawn(async move {
        while !tick.is_closed() {
            tokio::select! {
                () = sleep_until(poll) => {
                    poll = add(&events, true);
                    tick.send_modify(|_| {});
                }
                Some(Ok(event)) = async { events.as_mut()?.next().await } => {
                    if event.name.is_none_or(|name| name.as_encoded_bytes().ends_with(suffix.as_bytes())) {
                        // A directory that is mounted or in use does not announce its own end.
                        poll = poll.min(Instant::now() + POLL);
                        tick.send_modify(|count| *count += 1);
                    }
                }
            }
        }
    });
    ticks
}
