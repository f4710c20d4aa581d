//! The devices that an admin has taken out of service.

use std::path::PathBuf;
use std::sync::Arc;

use devplug_inventory::Resource;
use devplug_kubelet::{Access, State};
use devplug_sdk::Device;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use crate::cli::Common;

/// No backend's name has a dot.
const FILE: &str = "device.cordons";

/// It is stored, and is JSON output, so fields may only be added.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cordon {
    pub backend: String,
    pub device: String,
    pub reason: String,
    /// In RFC 3339.
    pub since: String,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    cordons: Vec<Cordon>,
}

pub struct Cordons {
    path: PathBuf,
    state: Mutex<State<Saved>>,
    current: watch::Sender<Arc<[Cordon]>>,
}

impl Cordons {
    /// They can be changed only after [`adopt`](Self::adopt).
    pub fn open(common: &Common) -> Self {
        let path = common.state_file(FILE);
        let state = State::<Saved>::open(path.clone(), Access::Read);
        let current = watch::Sender::new(state.get().cordons.as_slice().into());
        Self { path, state: state.into(), current }
    }

    /// Takes in what the last daemon to serve has saved.
    pub async fn adopt(&self) {
        let mut state = self.state.lock().await;
        // What could not be saved is nowhere else.
        if state.is_saved() {
            *state = State::open(self.path.clone(), Access::Write);
            self.current.send_replace(state.get().cordons.as_slice().into());
        }
    }

    /// Writes what an earlier change could not. Returns whether all is on disk.
    pub async fn save(&self) -> bool {
        let mut state = self.state.lock().await;
        state.set(Saved { cordons: self.current().to_vec() }).await;
        state.is_saved()
    }

    pub fn current(&self) -> Arc<[Cordon]> {
        Arc::clone(&self.current.borrow())
    }

    pub fn follow(&self) -> watch::Receiver<Arc<[Cordon]>> {
        self.current.subscribe()
    }

    /// Replaces the device's cordon, if it has one. Returns whether that reached the disk.
    pub async fn set(&self, backend: &str, device: &str, new: Option<Cordon>) -> bool {
        let mut state = self.state.lock().await;
        let others = state.get().cordons.iter().filter(|cordon| !cordon.is_on(backend, device));
        let cordons: Vec<Cordon> = others.cloned().chain(new).collect();
        self.current.send_replace(cordons.as_slice().into());
        state.set(Saved { cordons }).await;
        state.is_saved()
    }
}

impl Cordon {
    pub fn is_on(&self, backend: &str, device: &str) -> bool {
        self.backend == backend && self.device == device
    }

    /// The cordon on `device`, or else on its parent.
    pub fn over<'a>(all: &'a [Self], backend: &str, device: &Device) -> Option<&'a Self> {
        let mut ids = [&device.id].into_iter().chain(&device.parent);
        ids.find_map(|id| all.iter().find(|cordon| cordon.is_on(backend, id.as_str())))
    }

    /// Why `device`, which it is over, is unhealthy.
    pub fn explain(&self, device: &str) -> String {
        match self.device == device {
            true => format!("it is cordoned: {}", self.reason),
            false => format!("its parent {} is cordoned: {}", self.device, self.reason),
        }
    }
}

/// Makes the cordoned devices of a backend unhealthy.
pub fn apply(cordons: &[Cordon], backend: &str, resources: &mut [Resource]) {
    for resource in resources.iter_mut().filter(|_| !cordons.is_empty()) {
        resource.overrule(|offer| {
            Some(Cordon::over(cordons, backend, &offer.device)?.explain(offer.device.id.as_str()))
        });
    }
}
