//! The reports show a registration with the kubelet in this form.

use devplug_node::RegistrationState;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Registration {
    pub registered: bool,
    pub age_s: u64,
    pub reason: Option<String>,
    pub drops: u64,
    pub last_drop: Option<LastDrop>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastDrop {
    pub cause: String,
    pub age_s: u64,
}

impl From<&RegistrationState> for Registration {
    fn from(state: &RegistrationState) -> Self {
        Self {
            registered: state.is_registered,
            age_s: state.since.elapsed().as_secs(),
            reason: state.obstacle.clone(),
            drops: state.drops,
            last_drop: state
                .last_drop
                .clone()
                .map(|(cause, at)| LastDrop { cause, age_s: at.elapsed().as_secs() }),
        }
    }
}
