//! This module asks for a scan when a probe hangs, because the probe's own thread cannot.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use devplug_sdk::Host;

use super::watcher::Watcher;

pub(crate) struct ProbeWatchdog(mpsc::SyncSender<()>);

impl ProbeWatchdog {
    pub(crate) fn start(
        cards: Vec<Watcher>,
        probe_timeout: Duration,
        host: Arc<dyn Host>,
    ) -> io::Result<Self> {
        let (sender, arm_requests) = mpsc::sync_channel(1);
        thread::Builder::new().name("gpu-watchdog".to_owned()).spawn(move || {
            for () in arm_requests {
                thread::sleep(probe_timeout + probe_timeout / 10);
                if cards.iter().any(|card| card.busy_for() > Some(probe_timeout)) {
                    host.wake();
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Starts the timer. Call this after requesting probes.
    pub(crate) fn arm(&self) {
        let _ = self.0.try_send(());
    }
}
