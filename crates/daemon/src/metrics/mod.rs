//! This module serves the Prometheus metrics. Counters are kept as things happen, and gauges are
//! computed from the daemon's status at each scrape. Names and labels may only be added.

mod gauges;
mod http;
mod text;

pub(crate) use http::serve;
pub(crate) use text::render;
