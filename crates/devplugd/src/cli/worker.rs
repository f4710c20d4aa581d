//! This module parses the arguments with which the daemon starts a worker. They have a parser of
//! their own, because building that of all commands would cost each worker time and memory.

use std::path::PathBuf;

use clap::Parser;
use devplug_logging::{LogFormat, LogLevel};

#[derive(Debug, Parser)]
#[command(name = "devplugd worker")]
pub struct WorkerArgs {
    pub backend: String,
    pub library: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    pub log_format: LogFormat,
    #[arg(long, default_value = "info")]
    pub log_level: LogLevel,
}

impl WorkerArgs {
    /// Returns the process's arguments, if it is a worker.
    pub fn of_process() -> Option<Self> {
        let mut args = std::env::args_os().skip(1).peekable();
        (args.peek()? == "worker").then(|| Self::parse_from(args))
    }
}
