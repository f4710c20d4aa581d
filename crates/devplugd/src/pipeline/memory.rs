//! What one backend's pipeline remembers across restarts and handovers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use devplug_sdk::{Notes, ResourceName};
use serde::{Deserialize, Serialize};

use crate::state::{Access, State};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub notes: Notes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<String>,
}

pub(super) struct Memory {
    path: PathBuf,
    /// The file as we last read or wrote it. It is writable only while we serve.
    state: State<Saved>,
    is_serving: bool,
    pub(super) notes: Notes,
    /// When each name was last in a plan. One that has left may still get a last grant.
    served: BTreeMap<ResourceName, Instant>,
}

impl Memory {
    pub(super) fn open(path: PathBuf) -> Self {
        let state = State::open(path.clone(), Access::Read);
        let mut memory =
            Self { path, state, is_serving: false, notes: Notes::new(), served: BTreeMap::new() };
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

    pub(super) fn served(&self) -> BTreeSet<ResourceName> {
        self.served.keys().cloned().collect()
    }

    pub(super) fn update(
        &mut self,
        notes: Notes,
        served: &BTreeSet<ResourceName>,
        linger: Duration,
    ) {
        self.notes = notes;
        self.served.retain(|_, last| last.elapsed() < linger);
        self.served.extend(served.iter().map(|name| (name.clone(), Instant::now())));
    }

    pub(super) async fn save(&mut self) {
        if self.is_serving {
            let served = self.served.keys().map(ToString::to_string).collect();
            self.state.set(Saved { notes: self.notes.clone(), served }).await;
        }
    }

    fn adopt(&mut self) {
        let Saved { notes, served } = self.state.get();
        self.notes.clone_from(notes);
        self.served
            .extend(served.iter().filter_map(|name| Some((name.parse().ok()?, Instant::now()))));
    }
}
