//! Sets up the log.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::{Common, LogFormat, LogLevel};

/// Log text from users and devices as a plain `&str` field, without `%`, so that it is escaped.
pub fn start(common: &Common) {
    let level = match common.log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Libraries describe each HTTP/2 frame at the lower levels.
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("devplug", level);
    // It has an error for each failed request, which we report once, and a warning for a cut watch.
    let filter = filter.with_target("kube_client", LevelFilter::OFF);
    // Its complaint about a closed standard error would go there too, and panic.
    let layer = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let layer = layer.with_writer(std::io::stderr).with_target(false);
    let layer = match common.log_format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
