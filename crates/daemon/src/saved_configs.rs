//! This module defines what the leader saves of its configs, for the next leader and for commands.

use devplug_config::Selection;
use devplug_node::{Layout, State, StatePaths, Stored};
use devplug_sdk::Labels;
use serde::{Deserialize, Serialize};

/// This name cannot clash with a backend's state file, because no backend's name has a dot.
const FILE: &str = "config.history";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedConfigs {
    /// The text of the config in force, followed by the earlier configs that are still needed.
    configs: Vec<String>,
    /// The selection of each of those configs. This is empty if none of them leaves anything out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    selections: Vec<Selection>,
    /// The last good config. This is set only while a library has yet to accept the config in
    /// force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_good: Option<String>,
    /// The node's last known labels, which serve until the API server answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) node_labels: Option<Labels>,
}

impl Stored for SavedConfigs {
    const VERSION: u32 = 1;
    const NAME: &str = "the history of configs";
}

impl SavedConfigs {
    pub(crate) fn new(
        identities: &[(String, Selection)],
        last_good: Option<&String>,
        node_labels: Option<Labels>,
    ) -> Self {
        let (configs, mut selections): (Vec<String>, Vec<Selection>) =
            identities.iter().cloned().unzip();
        if selections.iter().all(|selection| selection.unmatched.is_empty()) {
            selections.clear();
        }
        let last_good = last_good.filter(|text| configs.first() != Some(text)).cloned();
        Self { configs, selections, last_good, node_labels }
    }

    pub(crate) async fn read(layout: &Layout) -> State<Self> {
        let mut state = State::new(StatePaths::new(layout, FILE));
        state.read().await;
        state
    }

    pub(crate) fn identities(&self) -> impl Iterator<Item = (String, Selection)> {
        let defaults = std::iter::repeat_with(Selection::default);
        self.configs.iter().cloned().zip(self.selections.iter().cloned().chain(defaults))
    }

    pub(crate) fn last_good(&self) -> Option<&String> {
        self.last_good.as_ref().or(self.configs.first())
    }
}
