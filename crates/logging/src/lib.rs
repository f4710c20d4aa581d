//! This crate sets up the log, which goes to standard error, and logs the changes of resources.

mod changes;
mod queue;

use std::io::{self, Write};
use std::sync::OnceLock;

use devplug_config::{Config, Diagnostic, Severity};
use devplug_status::escape;
use strum::{Display, EnumString, VariantNames};
use tracing::level_filters::LevelFilter;
use tracing::{error, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use changes::{ChangeLogger, log_replugs};
pub use queue::{dropped_lines, flush};

/// How the log is written.
#[derive(Debug, Clone, Copy)]
pub struct LogSettings {
    /// The format of each line.
    pub format: LogFormat,
    /// The least severe level that is logged.
    pub level: LogLevel,
}

/// The format of the log.
#[derive(Debug, Clone, Copy, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    /// The lines are for people.
    Text,
    /// Each line is a JSON object.
    Json,
}

/// A level of the log.
#[derive(Debug, Clone, Copy, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum LogLevel {
    /// An operation has failed.
    Error,
    /// Something needs an admin's attention.
    Warn,
    /// A state has changed.
    Info,
    /// The daemon has done routine work.
    Debug,
}

/// Whether lines are dropped when standard error is slow, so that logging never blocks for long.
static IS_LOSSY: OnceLock<bool> = OnceLock::new();

/// This writer expects each log record in a single call to `write`.
struct Sink(LogFormat);

impl Write for Sink {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(record);
        write(match self.0 {
            LogFormat::Text => text.into_owned(),
            LogFormat::Json => escape::json(&text),
        });
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes whole lines to the log as they are.
fn write(lines: String) {
    match IS_LOSSY.get() {
        Some(true) => queue::push(lines.into_bytes()),
        _ => drop(io::stderr().write_all(lines.as_bytes())),
    }
}

/// Starts the log. A daemon or a worker sets `is_lossy`, so that it drops lines and does not block
/// when standard error is slow.
///
/// Log text that comes from users and devices as a plain `&str` field, without `%`, so that it is
/// escaped.
pub fn start(LogSettings { format, level }: LogSettings, is_lossy: bool) {
    IS_LOSSY.get_or_init(|| is_lossy);
    let level = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // Libraries describe each HTTP/2 frame at the lower levels.
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("devplug", level);
    // `kube_client` logs an error for each failed request, which the daemon reports once, and a
    // warning for each watch that is cut off.
    let filter = filter.with_target("kube_client", LevelFilter::OFF);
    // The layer would report a closed standard error on standard error, and panic.
    let layer = tracing_subscriber::fmt::layer().log_internal_errors(false);
    let layer = layer.with_writer(move || Sink(format)).with_target(false);
    let layer = match format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

impl LogSettings {
    /// Logs an error or a warning about the config. The text format quotes the config's line.
    pub fn report(self, diagnostic: &Diagnostic) {
        let Diagnostic { severity, file, line, column, message, help, rendered, .. } = diagnostic;
        match (self.format, severity) {
            (LogFormat::Text, _) => write(format!("{rendered}\n")),
            (LogFormat::Json, Severity::Error) => error!(file, line, column, help, "{message}"),
            (LogFormat::Json, Severity::Warning) => warn!(file, line, column, help, "{message}"),
        }
    }

    /// Writes the errors of a config that is refused, or the warnings of one that is not.
    pub fn report_all(
        self,
        loaded: Result<Config, Vec<Diagnostic>>,
    ) -> Result<Config, Vec<Diagnostic>> {
        devplug_config::diagnostics(&loaded).iter().for_each(|diagnostic| self.report(diagnostic));
        loaded
    }
}
