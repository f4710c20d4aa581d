//! What this crate counts and times.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use crate::link::Cause;

/// In seconds.
const BUCKETS: [f64; 10] = [0.000_1, 0.000_25, 0.001, 0.002_5, 0.01, 0.025, 0.1, 1.0, 10.0, 30.0];

type Label = [(&'static str, &'static str); 1];

/// A clone shares the values.
#[derive(Debug, Clone)]
pub struct Meters {
    /// The kubelet's calls, by name.
    pub calls: Family<Label, Histogram>,
    /// The registrations that ended, by cause.
    pub reconnects: Family<Label, Counter>,
    /// The Allocate calls that failed, each of which cost a pod.
    pub refusals: Counter,
}

/// Records a call's time when it is dropped.
#[derive(Debug)]
pub struct Stopwatch(Histogram, Instant);

impl Default for Meters {
    fn default() -> Self {
        let reconnects: Family<Label, Counter> = Family::default();
        // A series that starts at 1 shows no increase.
        Cause::ALL.iter().for_each(|cause| drop(reconnects.get_or_create(&cause.label())));
        let calls: Family<Label, Histogram> =
            Family::new_with_constructor(|| Histogram::new(BUCKETS));
        Self { calls, reconnects, refusals: Counter::default() }
    }
}

impl Meters {
    /// Times a call of the kubelet's.
    pub fn time(&self, call: &'static str) -> Stopwatch {
        Stopwatch(self.calls.get_or_create_owned(&[("call", call)]), Instant::now())
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}
