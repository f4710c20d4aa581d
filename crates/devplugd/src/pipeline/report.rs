//! What the scanner tells the publisher.

use std::sync::Arc;

use devplug_inventory::Offers;
use devplug_kubelet::Progress;
use devplug_worker::Outage;
use tokio::time::Instant;

#[derive(Debug, Clone)]
pub struct Report {
    /// From the last good scan.
    pub offers: Option<Arc<Offers>>,
    /// When that began.
    pub scanned: Option<Instant>,
    /// It is this daemon's turn, and the offers reflect what the last daemon saved.
    pub(super) has_turn: bool,
    /// The backend that made the offers has `prepare`.
    pub(super) prepares: bool,
    pub down: Option<Down>,
    /// When the backend last came up or went down.
    pub since: Instant,
}

/// Why a backend does not scan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Down {
    pub reason: String,
    /// It is routine, and no fault.
    pub is_waiting: bool,
}

impl Default for Report {
    fn default() -> Self {
        let since = Instant::now();
        Self { offers: None, scanned: None, has_turn: false, prepares: false, down: None, since }
    }
}

impl Report {
    /// Returns whether the reason is new.
    pub(super) fn fail(&mut self, outage: &Outage) -> bool {
        let down = Down { reason: outage.to_string(), is_waiting: outage.is_waiting() };
        if self.down.is_none() {
            self.since = Instant::now();
        }
        self.down.replace(down) != self.down
    }

    /// Returns whether the backend has just come up.
    pub(super) fn succeed(&mut self, offers: &Arc<Offers>, began: Instant) -> bool {
        self.scanned = Some(began);
        let is_news =
            self.offers.replace(Arc::clone(offers)).is_none() | self.down.take().is_some();
        if is_news {
            self.since = Instant::now();
        }
        is_news
    }

    pub(super) fn progress(&self) -> Progress {
        match (&self.offers, &self.down) {
            (Some(_), _) => Progress::Scanned,
            (None, Some(_)) => Progress::Failed,
            (None, None) => Progress::Pending,
        }
    }
}
