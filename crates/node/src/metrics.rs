//! Both front ends record their calls in one histogram.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

const BUCKET_SECONDS: [f64; 10] =
    [0.000_1, 0.000_25, 0.001, 0.002_5, 0.01, 0.025, 0.1, 1.0, 10.0, 30.0];

/// The durations of the kubelet's calls, by the call's name. A clone shares the values.
#[derive(Debug, Clone)]
pub struct CallDurations(Family<[(&'static str, &'static str); 1], Histogram>);

/// This guard records the duration of a call when it is dropped.
#[derive(Debug)]
pub struct CallTimer(Histogram, Instant);

impl Default for CallDurations {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(BUCKET_SECONDS)))
    }
}

impl CallDurations {
    /// Starts to time a call.
    pub fn start(&self, call: &'static str) -> CallTimer {
        CallTimer(self.0.get_or_create_owned(&[("call", call)]), Instant::now())
    }

    /// Adds the histogram to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "call_duration_seconds",
            "Time taken to answer the kubelet",
            self.0.clone(),
        );
    }
}

impl Drop for CallTimer {
    fn drop(&mut self) {
        self.0.observe(self.1.elapsed().as_secs_f64());
    }
}
