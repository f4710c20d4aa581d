//! The reports show a registration with the kubelet in this form.

use devplug_node::RegistrationState;
use serde::{Deserialize, Serialize};

/// The state of a resource's or a DRA driver's registration with the kubelet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Registration {
    /// Whether the kubelet is connected.
    pub registered: bool,
    /// The seconds since `registered` last changed.
    pub age_s: u64,
    /// Why the kubelet does not call this daemon, if that is known.
    pub reason: Option<String>,
    /// The number of times that the registration was lost.
    pub drops: u64,
    /// The latest of those losses.
    pub last_drop: Option<LastDrop>,
}

/// The latest loss of a registration.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastDrop {
    /// Why the registration was lost.
    pub cause: String,
    /// The seconds since the loss.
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
