//! This module contains every call to NVML. Any call can block, so a card's calls are made on its
//! own threads.

pub(crate) mod activity;
pub(crate) mod count;
mod error;
mod events;
mod handle;
pub(crate) mod library;
mod links;
mod mig;
mod probe;
mod raw;
pub(crate) mod watchdog;
mod watcher;

pub(crate) use error::ProbeError;
pub(crate) use events::{FaultEvent, FaultEventKind, RELATED_EVENTS_DELAY};
pub(crate) use links::Links;
pub(crate) use mig::MigDevice;
pub(crate) use probe::{Identity, Mode, Reading, Recovery, State};
pub(crate) use watcher::{Report, Watcher, WatcherContext};
