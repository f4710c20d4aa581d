//! This module receives uevents through libudev. This needs a dedicated thread, because libudev's
//! objects may not move between threads.

use std::os::fd::AsFd;
use std::{io, thread};

use devplug_sdk::Event;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::oneshot;
use tracing::{debug, warn};
use udev::{MonitorBuilder, MonitorSocket};

use crate::dispatcher::Dispatcher;
use crate::socket::{PAUSE_AFTER_READ, enlarge_buffer};
use crate::subscription::Notification;

/// Triggers depend only on these properties. Copying all properties is most of an event's cost.
const TRIGGER_PROPERTIES: [&str; 2] = ["SUBSYSTEM", "DEVNAME"];

struct Source {
    socket: MonitorSocket,
    notification: fn(Event) -> Notification,
}

pub(crate) async fn listen(dispatcher: Dispatcher) -> io::Result<()> {
    let (opened, wait) = oneshot::channel();
    thread::Builder::new().name("uevents".into()).spawn(move || match open_sources() {
        Ok(sources) => {
            let _ = opened.send(Ok(()));
            let error = receive(&sources, &dispatcher);
            warn!(%error, "uevents have stopped; only the timer will notice hotplug");
        }
        Err(error) => drop(opened.send(Err(error))),
    })?;
    wait.await.map_err(io::Error::other)?
}

fn open_sources() -> io::Result<Vec<Source>> {
    let mut sources = vec![open(MonitorBuilder::new_kernel()?, Notification::Event)?];
    // udevd's own announcements say when its database has caught up. Without udevd, this source
    // stays silent.
    sources
        .extend(MonitorBuilder::new().and_then(|builder| open(builder, Notification::Processed)));
    Ok(sources)
}

fn open(builder: MonitorBuilder, notification: fn(Event) -> Notification) -> io::Result<Source> {
    enlarge_buffer(&builder)?;
    Ok(Source { socket: builder.listen()?, notification })
}

/// Runs until `poll` fails.
fn receive(sources: &[Source], dispatcher: &Dispatcher) -> Errno {
    let mut fds: Vec<PollFd> =
        sources.iter().map(|s| PollFd::new(s.socket.as_fd(), PollFlags::POLLIN)).collect();
    loop {
        match poll(&mut fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {
                sources.iter().for_each(|source| read_pending(source, dispatcher))
            }
            Err(error) => return error,
        }
        thread::sleep(PAUSE_AFTER_READ);
    }
}

fn read_pending(source: &Source, dispatcher: &Dispatcher) {
    loop {
        Errno::clear();
        let Some(event) = source.socket.iter().next() else { break };
        let trigger_properties = TRIGGER_PROPERTIES.into_iter().filter_map(|name| {
            Some((name.to_owned(), event.property_value(name)?.to_string_lossy().into()))
        });
        if !dispatcher.wants(&Event::Uevent(trigger_properties.collect())) {
            continue;
        }
        let properties = event.properties().map(|entry| {
            (entry.name().to_string_lossy().into(), entry.value().to_string_lossy().into())
        });
        dispatcher.deliver(&(source.notification)(Event::Uevent(properties.collect())));
    }
    // The iterator ends in the same way on an empty socket and on an overflow, and only errno tells
    // them apart.
    if Errno::last() == Errno::ENOBUFS {
        debug!("uevents were lost");
        dispatcher.deliver(&Notification::Overflow);
    }
}
