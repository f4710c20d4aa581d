//! This module stores the cordons, with which an admin takes devices out of service.

use std::convert::Infallible;
use std::sync::Arc;

use devplug_inventory::Cordon;
use devplug_node::state::RETRY_INTERVAL;
use devplug_node::{Layout, State, StatePaths, Stored};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

/// This name cannot clash with a backend's state file, because no backend's name has a dot.
const FILE: &str = "device.cordons";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    cordons: Vec<Cordon>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
    const NAME: &str = "the list of cordons";
}

pub(crate) struct CordonStore {
    state: Mutex<State<Saved>>,
    /// The cordons that were last read from a file. Any other cordon was set through this daemon.
    last_read: watch::Sender<Vec<Cordon>>,
    current: watch::Sender<Arc<[Cordon]>>,
}

impl CordonStore {
    pub(crate) async fn open(layout: &Layout) -> Self {
        let state = State::new(StatePaths::new(layout, FILE)).into();
        let cordons =
            Self { state, last_read: watch::Sender::default(), current: watch::Sender::default() };
        cordons.reload().await;
        cordons
    }

    /// Reads the cordons that the previous leader saved.
    pub(crate) async fn reload(&self) {
        let mut state = self.state.lock().await;
        let (was_saved, was_copied) = (state.is_saved(), state.is_copied());
        if state.read().await {
            // If that leader wrote to no file that had this daemon's cordons, then it never saw
            // them, and so it has removed none of them.
            let has_seen_ours = was_saved || (was_copied && state.is_copied());
            let saved = &state.get().cordons;
            let (current, last_read) = (self.current(), self.last_read.send_replace(saved.clone()));
            let is_missing = |own: &&Cordon| {
                !has_seen_ours
                    && !last_read.contains(own)
                    && !saved.iter().any(|one| one.is_on(&own.backend, &own.device))
            };
            let all = saved.iter().chain(current.iter().filter(is_missing));
            self.current.send_replace(all.cloned().collect());
        }
    }

    /// While this daemon is the leader, retries saving the cordons until the write succeeds.
    pub(crate) async fn keep_saved(&self, mut leadership: watch::Receiver<bool>) -> Infallible {
        let mut changes = self.subscribe();
        loop {
            if *leadership.borrow() && self.state.lock().await.is_unread() {
                self.reload().await;
            }
            let mut state = self.state.lock().await;
            let is_leader = *leadership.borrow_and_update();
            if is_leader {
                state.set(Saved { cordons: self.current().to_vec() }).await;
            }
            let is_unsaved = is_leader && !state.is_saved();
            drop(state);
            tokio::select! {
                _ = changes.changed() => {}
                _ = leadership.changed() => {}
                () = sleep(RETRY_INTERVAL), if is_unsaved => {}
            }
        }
    }

    pub(crate) fn current(&self) -> Arc<[Cordon]> {
        Arc::clone(&self.current.borrow())
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<[Cordon]>> {
        self.current.subscribe()
    }

    /// Replaces the cordons that come from the NodeDevices object, and returns whether that changed
    /// any. A device's cordon from the command line stays as it is.
    #[cfg(feature = "cluster")]
    pub(crate) fn set_from_node_devices(&self, new: Vec<Cordon>) -> bool {
        let before = self.current();
        let mut all =
            Vec::from_iter(before.iter().filter(|one| one.in_node_devices.is_none()).cloned());
        for cordon in new {
            if !all.iter().any(|one| one.is_on(&cordon.backend, &cordon.device)) {
                all.push(cordon);
            }
        }
        let has_changed = all.len() != before.len() || all.iter().any(|one| !before.contains(one));
        if has_changed {
            self.current.send_replace(all.into());
        }
        has_changed
    }

    /// Sets the device's cordon, or removes it if `new` is `None`. Returns whether the change was
    /// written to the state directory.
    pub(crate) async fn set(&self, backend: &str, device: &str, new: Option<Cordon>) -> bool {
        let mut state = self.state.lock().await;
        let before = self.current();
        let others = before.iter().filter(|cordon| !cordon.is_on(backend, device));
        let cordons: Vec<Cordon> = others.cloned().chain(new).collect();
        self.current.send_replace(cordons.as_slice().into());
        state.set(Saved { cordons }).await;
        state.is_saved()
    }
}
