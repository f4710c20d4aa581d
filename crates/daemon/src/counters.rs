//! The pipelines and the reloader count their work in these metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// The upper bounds of the histogram of scan durations, in seconds.
const SCAN_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

type Label = [(&'static str, String); 1];

pub(crate) struct Counters {
    scans: Family<Label, Histogram>,
    restarts: Family<Label, Counter>,
    reloads: Family<Label, Counter>,
}

pub(crate) struct BackendCounters {
    pub(crate) scans: Histogram,
    pub(crate) restarts: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        let counters = Self {
            scans: Family::new_with_constructor(|| Histogram::new(SCAN_BUCKETS)),
            restarts: Family::default(),
            reloads: Family::default(),
        };
        // Both series must exist from the start, because one that begins at 1 shows no increase.
        drop([true, false].map(|is_applied| counters.reloads(is_applied)));
        counters
    }
}

impl Counters {
    pub(crate) fn of_backend(&self, name: &str) -> BackendCounters {
        let label = [("backend", name.to_owned())];
        BackendCounters {
            scans: self.scans.get_or_create_owned(&label),
            restarts: self.restarts.get_or_create_owned(&label),
        }
    }

    pub(crate) fn count_reload(&self, is_applied: bool) {
        self.reloads(is_applied).inc();
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "scan_duration_seconds",
            "Time taken by scans that succeeded",
            self.scans.clone(),
        );
        registry.register(
            "worker_restarts",
            "Workers that failed and were replaced",
            self.restarts.clone(),
        );
        registry.register("config_reloads", "New configs that were read", self.reloads.clone());
    }

    fn reloads(&self, is_applied: bool) -> Counter {
        let result = if is_applied { "applied" } else { "refused" };
        self.reloads.get_or_create_owned(&[("result", result.to_owned())])
    }
}
