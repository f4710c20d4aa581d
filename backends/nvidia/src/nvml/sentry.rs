//! Asks for a scan when a probe hangs. The probe's own thread cannot.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use devplug_sdk::Host;

use super::watcher::Watcher;

pub(crate) struct Sentry(mpsc::SyncSender<()>);

impl Sentry {
    pub(crate) fn start(
        cards: Vec<Watcher>,
        patience: Duration,
        host: Arc<dyn Host>,
    ) -> io::Result<Self> {
        let (sender, alerts) = mpsc::sync_channel(1);
        thread::Builder::new().name("gpu-sentry".to_owned()).spawn(move || {
            for () in alerts {
                thread::sleep(patience + patience / 10);
                if cards.iter().any(|card| card.busy_for() > Some(patience)) {
                    host.wake();
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Call it after asking for probes.
    pub(crate) fn alert(&self) {
        let _ = self.0.try_send(());
    }
}
