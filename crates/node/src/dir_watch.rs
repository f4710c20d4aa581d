//! This module signals when a directory, such as the plugin directory, should be read again.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use inotify::{EventStream, Inotify, WatchMask};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::poll_time;

/// The directory is polled this often, because inotify misses a directory that does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A watched directory is polled too, because inotify misses the move of a directory above it.
const POLL_INTERVAL_WHILE_WATCHING: Duration = Duration::from_secs(10);

/// Returns a channel that changes at intervals, and whenever a socket comes or goes in `dir`.
pub fn watch_sockets(dir: PathBuf) -> watch::Receiver<u64> {
    // AMD's plugin names its socket like `amd.com_gpu`.
    let is_socket = |name: &str| {
        name.ends_with(".sock")
            || name.split_once('_').is_some_and(|(domain, _)| domain.contains('.'))
    };
    watch(dir, is_socket, WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE)
}

/// Returns a channel that changes at intervals, and whenever a file whose name `is_wanted` has
/// an event in `mask`. The channel's value counts those events.
pub(crate) fn watch(
    dir: PathBuf,
    is_wanted: fn(&str) -> bool,
    mask: WatchMask,
) -> watch::Receiver<u64> {
    let (tick, ticks) = watch::channel(0);
    let mut events = Inotify::init()
        .and_then(|inotify| inotify.into_event_stream([0; 4096]))
        .inspect_err(
            |error| warn!(%error, "cannot use inotify; changes may take a second to notice"),
        )
        .ok();
    // This closure adds the watch and returns the time of the next poll. Adding the same directory
    // again changes nothing.
    let add_watch = move |events: &Option<EventStream<_>>, is_quiet: bool| {
        let mask = mask | WatchMask::DELETE_SELF | WatchMask::MOVE_SELF;
        let is_watched = events.as_ref().is_some_and(|e| e.watches().add(&dir, mask).is_ok());
        match is_watched && is_quiet {
            true => poll_time::next_poll(Instant::now(), POLL_INTERVAL_WHILE_WATCHING),
            false => Instant::now() + POLL_INTERVAL,
        }
    };
    let mut next_poll = add_watch(&events, false);
    tokio::spawn(async move {
        while !tick.is_closed() {
            tokio::select! {
                () = sleep_until(next_poll) => {
                    next_poll = add_watch(&events, true);
                    tick.send_modify(|_| {});
                }
                Some(Ok(event)) = async { events.as_mut()?.next().await } => {
                    if event.name.is_none_or(|name| is_wanted(&name.to_string_lossy())) {
                        // inotify does not report the deletion of a directory that is mounted or in
                        // use.
                        next_poll = next_poll.min(Instant::now() + POLL_INTERVAL);
                        tick.send_modify(|count| *count += 1);
                    }
                }
            }
        }
    });
    ticks
}
