//! Carries one backend's devices from its worker to the kubelet.
//!
//! The scanner waits on the backend and the publisher never does, so time and releases take effect
//! while a backend hangs. Backends share nothing but the holds.

mod fleet;
mod journal;
mod memory;
mod preparer;
mod publisher;
mod scanner;

use std::sync::Arc;

use devplug_inventory::Offers;
use tokio::time::Instant;

use crate::config::BackendConfig;
pub use fleet::Fleet;
#[cfg(test)]
pub use memory::Saved;
pub use scanner::Scanner;

/// Follows one backend's part of the config.
type Configs = tokio::sync::watch::Receiver<Arc<BackendConfig>>;

/// What the scanner tells the publisher.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// From the last good scan.
    offers: Option<Arc<Offers>>,
    /// It is this daemon's turn, and the offers reflect what the last daemon saved.
    has_turn: bool,
    /// The backend that made the offers has `prepare`.
    prepares: bool,
    /// Since when and why the backend has not scanned.
    down: Option<(Instant, String)>,
}
