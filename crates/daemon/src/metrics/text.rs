//! This module collects the metrics of all parts of the daemon.

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::gauges;
use crate::daemon::Daemon;

/// Returns all metrics in Prometheus's text format.
pub(crate) fn render(daemon: &Daemon) -> String {
    let mut registry = Registry::with_prefix("devplugd");
    gauges::register(&daemon.status(false), &mut registry);
    daemon.front_ends.all().iter().for_each(|front_end| front_end.register_metrics(&mut registry));
    daemon.node.call_durations.register(&mut registry);
    daemon.counters.register(&mut registry);
    let writes = daemon.cluster.writes.clone();
    registry.register("cluster_writes", "Writes to the API server for `[cluster]`", writes);
    let dropped = ConstCounter::new(devplug_logging::dropped_lines());
    registry.register("dropped_log_lines", "Lines that standard error did not take", dropped);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &registry);
    text
}
