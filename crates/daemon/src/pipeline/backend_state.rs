//! What one backend's pipeline remembers across restarts and handovers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use devplug_inventory::{ActiveFault, Faults, ResourceKey, Via};
use devplug_node::{State, StatePaths, Stored};
use devplug_sdk::{DeviceId, Fault, Notes, ResourceName};
use serde::{Deserialize, Serialize};

static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
});

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Saved {
    notes: Notes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    served: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    faults: Vec<SavedFault>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    uncordoned: Vec<Uncordoned>,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
    const NAME: &str = "a backend's state";
}

/// When an admin last cleared a device's faults. A daemon that stood by has seen them too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Uncordoned {
    boot: String,
    device: String,
    at: SystemTime,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct SavedFault {
    /// A fault ends with this boot.
    boot: String,
    device: String,
    name: String,
    reason: String,
    notes: Notes,
    relapses: u32,
    cleared: bool,
}

pub(super) struct BackendState {
    /// The value as we last read or set it. It is set only while we serve.
    state: State<Saved>,
    is_read: bool,
    /// The faults that the state directory had when we last knew, and when that was.
    shared: (Vec<SavedFault>, Instant),
    uncordoned: Vec<Uncordoned>,
    pub(super) is_leader: bool,
    pub(super) notes: Notes,
    pub(super) faults: Faults,
    /// When each device-plugin name was last in a plan. One that has left may still get a last grant.
    served: BTreeMap<ResourceName, Instant>,
}

impl BackendState {
    pub(super) fn new(paths: StatePaths) -> Self {
        Self {
            state: State::new(paths),
            is_read: false,
            shared: (Vec::new(), Instant::now()),
            uncordoned: Vec::new(),
            is_leader: false,
            notes: Notes::new(),
            faults: Faults::default(),
            served: BTreeMap::new(),
        }
    }

    /// The first call and each turn read the state. Returns whether another daemon had saved news.
    pub(super) async fn set_leader(&mut self, is_leader: bool) -> bool {
        let is_due = !self.is_read || (is_leader && (!self.is_leader || self.is_unread()));
        let is_news = is_due && self.state.read().await;
        (self.is_read, self.is_leader) = (true, is_leader);
        if is_news {
            self.adopt();
        }
        is_news
    }

    /// Whether the state directory could not be read, so that it is worth trying again soon.
    pub(super) fn is_unread(&self) -> bool {
        self.is_leader && self.state.is_unread()
    }

    /// Forgets the faults of these devices, for every daemon. Returns those that counted.
    pub(super) fn clear_faults(&mut self, devices: &[DeviceId]) -> Vec<Fault> {
        let faults = self.faults.remove_for_devices(devices);
        for (device, boot) in
            faults.iter().filter_map(|one| Some((one.device.to_string(), BOOT.clone()?)))
        {
            self.uncordoned.retain(|earlier| earlier.device != device);
            self.uncordoned.push(Uncordoned { boot, device, at: SystemTime::now() });
        }
        faults
    }

    pub(super) fn served(&self) -> BTreeSet<ResourceKey> {
        self.served.keys().cloned().map(ResourceKey::from).collect()
    }

    /// Saves what must be on disk before devices are offered. Faults need not be, and a list that
    /// reports one must not wait for the disk.
    pub(super) async fn update(
        &mut self,
        notes: Notes,
        served: &BTreeSet<ResourceKey>,
        linger: Duration,
    ) {
        self.notes = notes;
        self.served.retain(|_, last| last.elapsed() < linger);
        let served = served.iter().filter(|key| key.via == Via::Plugin);
        self.served.extend(served.map(|key| (key.name.clone(), Instant::now())));
        self.write(self.state.get().faults.clone()).await;
    }

    pub(super) async fn save(&mut self) {
        self.write(self.faults.active().filter_map(SavedFault::new).collect()).await;
    }

    async fn write(&mut self, faults: Vec<SavedFault>) {
        if self.is_leader {
            let served = self.served.keys().map(ToString::to_string).collect();
            let (notes, uncordoned) = (self.notes.clone(), self.uncordoned.clone());
            self.state.set(Saved { notes, served, faults, uncordoned }).await;
            self.note_shared();
        }
    }

    fn note_shared(&mut self) {
        if self.state.is_saved() {
            self.shared = (self.state.get().faults.clone(), Instant::now());
        }
    }

    /// A fault of ours that the last daemon did not save stays, unless that daemon has ended it: it
    /// may have come while that one was frozen.
    fn adopt(&mut self) {
        let (Saved { notes, served, faults, uncordoned }, now) = (self.state.get(), Instant::now());
        self.uncordoned =
            uncordoned.iter().filter(|one| Some(&one.boot) == BOOT.as_ref()).cloned().collect();
        self.faults.forget(|fault, since| {
            let is_it = |saved: &SavedFault| {
                saved.device == fault.device.as_str() && saved.name == fault.name
            };
            let (shared, known) = &self.shared;
            let is_dropped =
                since <= *known && shared.iter().any(is_it) && !faults.iter().any(is_it);
            let is_cleared = |one: &Uncordoned| {
                one.device == fault.device.as_str()
                    && one.at.elapsed().is_ok_and(|age| age < now - since)
            };
            is_dropped || self.uncordoned.iter().any(is_cleared)
        });
        self.notes.clone_from(notes);
        self.served.extend(served.iter().filter_map(|name| Some((name.parse().ok()?, now))));
        for kept in faults.iter().cloned().filter_map(SavedFault::restore) {
            self.faults.adopt(kept, now);
        }
        self.note_shared();
    }
}

/// Reads a backend's file, and applies its faults to a scan.
#[cfg(fuzzing)]
pub fn read_backend_state(bytes: &[u8]) {
    let saved: Saved = devplug_node::fuzzing::read_state(bytes).unwrap_or_default();
    let (mut faults, now) = (Faults::default(), Instant::now());
    saved
        .faults
        .into_iter()
        .filter_map(SavedFault::restore)
        .for_each(|kept| faults.adopt(kept, now));
    let devices = faults.active().map(|kept| devplug_sdk::Device::new(kept.fault.device)).collect();
    let mut snapshot = devplug_sdk::Snapshot { devices, ..Default::default() };
    faults.apply(&mut snapshot, Duration::from_secs(86_400), now);
}

impl SavedFault {
    /// Where boots cannot be told apart, a saved fault would never end.
    fn new(ActiveFault { fault, relapses, cleared }: ActiveFault) -> Option<Self> {
        let Fault { device, name, reason, notes } = fault;
        let (boot, device) = (BOOT.clone()?, device.to_string());
        Some(Self { boot, device, name, reason, notes, relapses, cleared })
    }

    fn restore(self) -> Option<ActiveFault> {
        let Self { boot, device, name, reason, notes, relapses, cleared } = self;
        let fault = Fault { device: device.parse().ok()?, name, reason, notes };
        (Some(boot) == *BOOT).then_some(ActiveFault { fault, relapses, cleared })
    }
}
