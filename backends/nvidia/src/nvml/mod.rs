//! All that calls NVML. Any call can block, so a card's calls are made on its own threads.

pub(crate) mod count;
mod error;
pub(crate) mod library;
mod links;
mod mig;
mod probe;
mod raw;
pub(crate) mod sentry;
mod watcher;

pub(crate) use error::Trouble;
pub(crate) use links::Links;
pub(crate) use mig::Slice;
pub(crate) use probe::{Identity, Mode, Reading, Recovery, State};
pub(crate) use watcher::{Alarm, AlarmKind, Report, Shared, Watcher};
