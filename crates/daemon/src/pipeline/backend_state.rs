//! This module keeps one backend's saved state, which outlasts restarts and handovers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use devplug_health::{ActiveFault, Faults};
use devplug_inventory::{ResourceKey, Via};
use devplug_node::{BOOT_ID, State, StatePaths, Stored};
use devplug_sdk::{DeviceId, Fault, Notes, ResourceName};
use serde::{Deserialize, Serialize};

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

/// This records when an admin last cleared a device's faults. A standby has seen the same faults,
/// and learns from this record to drop them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Uncordoned {
    boot: String,
    device: String,
    at: SystemTime,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct SavedFault {
    /// The ID of the boot in which the fault was raised. A fault ends with its boot.
    boot: String,
    device: String,
    name: String,
    reason: String,
    notes: Notes,
    relapses: u32,
    cleared: bool,
}

pub(super) struct BackendState {
    /// The value as this daemon last read or set it. Only the leader sets it.
    state: State<Saved>,
    is_read: bool,
    /// The faults that the state directory was last known to contain, and when that was.
    faults_on_disk: (Vec<SavedFault>, Instant),
    uncordoned: Vec<Uncordoned>,
    pub(super) is_leader: bool,
    pub(super) notes: Notes,
    pub(super) faults: Faults,
    /// When each device plugin resource was last offered. The kubelet may still make a last grant
    /// under a name that has just left.
    served: BTreeMap<ResourceName, Instant>,
}

impl BackendState {
    pub(super) fn new(paths: StatePaths) -> Self {
        Self {
            state: State::new(paths),
            is_read: false,
            faults_on_disk: (Vec::new(), Instant::now()),
            uncordoned: Vec::new(),
            is_leader: false,
            notes: Notes::new(),
            faults: Faults::default(),
            served: BTreeMap::new(),
        }
    }

    /// Records whether this daemon is the leader. The first call reads the saved state, and so does
    /// each call that makes it the leader. Returns whether another daemon had saved a later value.
    pub(super) async fn set_leader(&mut self, is_leader: bool) -> bool {
        let is_due = !self.is_read || (is_leader && (!self.is_leader || self.is_unread()));
        let has_changed = is_due && self.state.read().await;
        (self.is_read, self.is_leader) = (true, is_leader);
        if has_changed {
            self.merge_saved();
        }
        has_changed
    }

    /// Returns whether the leader could not read the state directory, and so should try again soon.
    pub(super) fn is_unread(&self) -> bool {
        self.is_leader && self.state.is_unread()
    }

    /// Clears the faults of these devices, for every daemon. Returns the faults that were active.
    pub(super) fn clear_faults(&mut self, devices: &[DeviceId]) -> Vec<Fault> {
        let faults = self.faults.remove_for_devices(devices);
        for (device, boot) in
            faults.iter().filter_map(|one| Some((one.device.to_string(), BOOT_ID.clone()?)))
        {
            self.uncordoned.retain(|earlier| earlier.device != device);
            self.uncordoned.push(Uncordoned { boot, device, at: SystemTime::now() });
        }
        faults
    }

    pub(super) fn served(&self) -> BTreeSet<ResourceKey> {
        self.served.keys().cloned().map(ResourceKey::from).collect()
    }

    /// Saves what must be on disk before devices are offered. New faults are not saved here,
    /// because a list that reports a fault must not wait for the disk.
    pub(super) async fn update(
        &mut self,
        notes: Notes,
        served: &BTreeSet<ResourceKey>,
        forget_after: Duration,
    ) {
        self.notes = notes;
        self.served.retain(|_, last| last.elapsed() < forget_after);
        let served = served.iter().filter(|key| key.via == Via::Plugin);
        self.served.extend(served.map(|key| (key.name.clone(), Instant::now())));
        self.write(self.state.get().faults.clone()).await;
    }

    /// Saves the active faults, along with the rest of the state.
    pub(super) async fn save(&mut self) {
        self.write(self.faults.active().filter_map(SavedFault::new).collect()).await;
    }

    async fn write(&mut self, faults: Vec<SavedFault>) {
        if self.is_leader {
            let served = self.served.keys().map(ToString::to_string).collect();
            let (notes, uncordoned) = (self.notes.clone(), self.uncordoned.clone());
            self.state.set(Saved { notes, served, faults, uncordoned }).await;
            self.record_faults_on_disk();
        }
    }

    fn record_faults_on_disk(&mut self) {
        if self.state.is_saved() {
            self.faults_on_disk = (self.state.get().faults.clone(), Instant::now());
        }
    }

    /// Merges the value that was just read into this daemon's state. A fault that the previous
    /// leader did not save is kept unless that leader ended it, because the fault may have come
    /// while that leader was frozen.
    fn merge_saved(&mut self) {
        let (Saved { notes, served, faults, uncordoned }, now) = (self.state.get(), Instant::now());
        self.uncordoned =
            uncordoned.iter().filter(|one| Some(&one.boot) == BOOT_ID.as_ref()).cloned().collect();
        self.faults.forget(|fault, since| {
            let is_same_fault = |saved: &SavedFault| {
                saved.device == fault.device.as_str() && saved.name == fault.name
            };
            let (faults_on_disk, known_at) = &self.faults_on_disk;
            let is_dropped = since <= *known_at
                && faults_on_disk.iter().any(is_same_fault)
                && !faults.iter().any(is_same_fault);
            let is_cleared = |one: &Uncordoned| {
                one.device == fault.device.as_str()
                    && one.at.elapsed().is_ok_and(|age| age < now - since)
            };
            is_dropped || self.uncordoned.iter().any(is_cleared)
        });
        self.notes.clone_from(notes);
        self.served.extend(served.iter().filter_map(|name| Some((name.parse().ok()?, now))));
        for active in faults.iter().cloned().filter_map(SavedFault::restore) {
            self.faults.adopt(active, now);
        }
        self.record_faults_on_disk();
    }
}

/// Reads a backend's file, and applies its faults to a scan.
#[cfg(fuzzing)]
pub(crate) fn read_backend_state(bytes: &[u8]) {
    let saved: Saved = devplug_node::fuzzing::read_state(bytes).unwrap_or_default();
    let (mut faults, now) = (Faults::default(), Instant::now());
    saved
        .faults
        .into_iter()
        .filter_map(SavedFault::restore)
        .for_each(|active| faults.adopt(active, now));
    let devices =
        faults.active().map(|active| devplug_sdk::Device::new(active.fault.device)).collect();
    let mut snapshot = devplug_sdk::Snapshot { devices, ..Default::default() };
    faults.apply(&mut snapshot, Duration::from_secs(86_400), now);
}

impl SavedFault {
    /// Returns `None` if the boot ID is unknown, because the saved fault would then never end.
    fn new(ActiveFault { fault, relapses, cleared }: ActiveFault) -> Option<Self> {
        let Fault { device, name, reason, notes } = fault;
        let (boot, device) = (BOOT_ID.clone()?, device.to_string());
        Some(Self { boot, device, name, reason, notes, relapses, cleared })
    }

    fn restore(self) -> Option<ActiveFault> {
        let Self { boot, device, name, reason, notes, relapses, cleared } = self;
        let fault = Fault { device: device.parse().ok()?, name, reason, notes };
        (Some(boot) == *BOOT_ID).then_some(ActiveFault { fault, relapses, cleared })
    }
}
