//! This module asks for a scan when a probe hangs, because the probe's own thread cannot.

use std::sync::{Arc, mpsc};
use std::{io, thread};

use devplug_sdk::Host;

use super::activity::Activity;

pub(crate) struct ProbeWatchdog(mpsc::SyncSender<()>);

impl ProbeWatchdog {
    pub(crate) fn start(activity: Arc<Activity>, host: Arc<dyn Host>) -> io::Result<Self> {
        let (sender, arm_requests) = mpsc::sync_channel(1);
        thread::Builder::new().name("gpu-watchdog".to_owned()).spawn(move || {
            for () in arm_requests {
                thread::sleep(activity.call_timeout + activity.call_timeout / 10);
                if activity.has_open_probe() {
                    host.wake();
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Starts the timer. Each scan that leaves a probe running must call this.
    pub(crate) fn arm(&self) {
        let _ = self.0.try_send(());
    }
}
