//! This module reads what an instance's daemons have recorded, which stands in for a config.

use std::collections::BTreeSet;
use std::path::PathBuf;

use devplug_config::Config;
use devplug_daemon::Settings;
use devplug_host_files::Published;
use devplug_inventory::ResourceKey;
use devplug_node::{Layout, StatePaths, Stored};
use serde::{Deserialize, Serialize};

/// The part of the record of claims that is needed here. A build without DRA cleans up after it
/// too.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct SavedClaims {
    claims: Vec<Claim>,
}

impl Stored for SavedClaims {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of claims";
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) namespace: String,
    pub(super) name: String,
    driver: String,
    #[serde(default)]
    pub(super) pods: Vec<String>,
}

/// The part of the history of configs that is needed here.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct SavedConfigs {
    configs: Vec<String>,
}

impl Stored for SavedConfigs {
    const VERSION: u32 = 1;
    const NAME: &str = "the history of configs";
}

pub(super) struct Records {
    /// The prepared claims, or why they are not known.
    pub(super) claims: Result<Vec<Claim>, String>,
    /// The backends' files for other programs, except for those that another instance has too.
    pub(super) files: BTreeSet<PathBuf>,
    configs: Vec<Config>,
    published: Vec<Published>,
    /// The resources that the running daemons of other instances serve.
    served_by_others: BTreeSet<String>,
}

impl Records {
    /// Reads the records of the instance, and what other instances share with it. This blocks.
    pub(super) fn read(settings: &Settings) -> Self {
        let layout = &*settings.layout;
        let claims = StatePaths::new(layout, Layout::CLAIMS_STATE).peek::<SavedClaims>();
        let history = StatePaths::new(layout, "config.history").peek::<SavedConfigs>();
        let texts = history.unwrap_or_default().configs;
        let published = Published::read_all(layout);
        let mut files = BTreeSet::from_iter(published.iter().flat_map(|one| one.files(layout)));
        let mut served_by_others = BTreeSet::new();
        for other in layout.other_instances() {
            for theirs in Published::read_all(&other) {
                theirs.files(layout).for_each(|shared| _ = files.remove(&shared));
                served_by_others
                    .extend(theirs.resources.into_iter().filter(|_| other.has_daemon()));
            }
        }
        Self {
            claims: claims.map(|saved| saved.claims),
            configs: texts.iter().flat_map(|text| settings.config.parse(text)).collect(),
            files,
            published,
            served_by_others,
        }
    }

    /// Returns whether no daemon has recorded anything that a pod could hold.
    pub(super) fn are_empty(&self) -> bool {
        self.claims.as_ref().is_ok_and(Vec::is_empty)
            && self.configs.is_empty()
            && self.published.is_empty()
    }

    /// Returns the names of the DRA drivers that the last daemons ran.
    pub(super) fn drivers(&self) -> impl Iterator<Item = &str> {
        let configured =
            self.configs.iter().filter_map(|config| Some(&*config.dra.as_ref()?.driver));
        configured.chain(self.claims.iter().flatten().map(|claim| claim.driver.as_str()))
    }

    /// Returns whether the instance served a device plugin resource that no other has taken over.
    pub(super) fn has_served(&self, resource: &ResourceKey) -> bool {
        let name = resource.name.as_str();
        let backends = self.configs.iter().flat_map(|config| &config.backends);
        let has_served = match self.published.is_empty() {
            // Earlier releases did not record what they published.
            true => {
                backends.flat_map(|backend| &backend.entries).any(|entry| entry.covers(resource))
            }
            false => self.published.iter().any(|one| one.resources.contains(name)),
        };
        has_served && !self.served_by_others.contains(name)
    }
}
