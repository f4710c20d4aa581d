//! This module contains every call to NVML. Any call can block, so a card's calls are made on its
//! own threads.

pub(crate) mod count;
mod error;
pub(crate) mod library;
mod links;
mod mig;
mod probe;
mod raw;
pub(crate) mod watchdog;
mod watcher;

pub(crate) use error::ProbeError;
pub(crate) use links::Links;
pub(crate) use mig::MigDevice;
pub(crate) use probe::{Identity, Mode, Reading, Recovery, State};
pub(crate) use watcher::{FaultEvent, FaultEventKind, Report, Watcher, WatcherContext};
