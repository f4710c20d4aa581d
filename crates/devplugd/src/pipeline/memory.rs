//! What one backend's pipeline remembers across restarts and handovers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use devplug_inventory::{Faults, KeptFault, Outlet, Via};
use devplug_kubelet::{Access, State};
use devplug_sdk::{Fault, Notes, ResourceName};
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

pub(super) struct Memory {
    path: PathBuf,
    /// The file as we last read or wrote it. It is writable only while we serve.
    state: State<Saved>,
    pub(super) is_serving: bool,
    pub(super) notes: Notes,
    pub(super) faults: Faults,
    /// When each device-plugin name was last in a plan. One that has left may still get a last grant.
    served: BTreeMap<ResourceName, Instant>,
}

impl Memory {
    pub(super) fn open(path: PathBuf) -> Self {
        let mut memory = Self {
            state: State::open(path.clone(), Access::Read),
            path,
            is_serving: false,
            notes: Notes::new(),
            faults: Faults::default(),
            served: BTreeMap::new(),
        };
        memory.adopt();
        memory
    }

    /// Returns whether it took in what another daemon saved meanwhile.
    pub(super) fn set_serving(&mut self, is_serving: bool) -> bool {
        if std::mem::replace(&mut self.is_serving, is_serving) || !is_serving {
            return false;
        }
        let last =
            std::mem::replace(&mut self.state, State::open(self.path.clone(), Access::Write));
        let is_news = self.state.get() != last.get();
        if is_news {
            self.adopt();
        }
        is_news
    }

    pub(super) fn served(&self) -> BTreeSet<Outlet> {
        self.served.keys().cloned().map(Outlet::from).collect()
    }

    /// Saves what must be on disk before devices are offered. Faults need not be, and a list that
    /// reports one must not wait for the disk.
    pub(super) async fn update(
        &mut self,
        notes: Notes,
        served: &BTreeSet<Outlet>,
        linger: Duration,
    ) {
        self.notes = notes;
        self.served.retain(|_, last| last.elapsed() < linger);
        let served = served.iter().filter(|outlet| outlet.via == Via::Plugin);
        self.served.extend(served.map(|outlet| (outlet.name.clone(), Instant::now())));
        self.write(self.state.get().faults.clone()).await;
    }

    pub(super) async fn save(&mut self) {
        self.write(self.faults.kept().filter_map(SavedFault::new).collect()).await;
    }

    async fn write(&mut self, faults: Vec<SavedFault>) {
        if self.is_serving {
            let served = self.served.keys().map(ToString::to_string).collect();
            self.state.set(Saved { notes: self.notes.clone(), served, faults }).await;
        }
    }

    fn adopt(&mut self) {
        let (Saved { notes, served, faults }, now) = (self.state.get(), Instant::now());
        self.notes.clone_from(notes);
        self.served.extend(served.iter().filter_map(|name| Some((name.parse().ok()?, now))));
        for kept in faults.iter().cloned().filter_map(SavedFault::restore) {
            self.faults.adopt(kept, now);
        }
    }
}

impl SavedFault {
    /// Where boots cannot be told apart, a saved fault would never end.
    fn new(KeptFault { fault, relapses, cleared }: KeptFault) -> Option<Self> {
        let Fault { device, name, reason, notes } = fault;
        let (boot, device) = (BOOT.clone()?, device.to_string());
        Some(Self { boot, device, name, reason, notes, relapses, cleared })
    }

    fn restore(self) -> Option<KeptFault> {
        let Self { boot, device, name, reason, notes, relapses, cleared } = self;
        let fault = Fault { device: device.parse().ok()?, name, reason, notes };
        (Some(boot) == *BOOT).then_some(KeptFault { fault, relapses, cleared })
    }
}
