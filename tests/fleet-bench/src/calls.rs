//! This module records each call that the reporters make, from the client's own log.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// The time of each call so far, and whether it was a write.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<(Instant, bool)>>>);

/// The calls of one phase.
pub struct Tally {
    pub reads: usize,
    pub writes: usize,
    /// The most calls in one second.
    pub peak: usize,
}

impl Calls {
    pub fn since(&self, start: Instant) -> Tally {
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut writes, mut by_second) = (0, BTreeMap::<u64, usize>::new());
        for (at, is_write) in calls.iter().filter(|(at, _)| *at >= start) {
            writes += usize::from(*is_write);
            *by_second.entry((*at - start).as_secs()).or_default() += 1;
        }
        let reads = by_second.values().sum::<usize>() - writes;
        Tally { reads, writes, peak: by_second.into_values().max().unwrap_or(0) }
    }
}

struct Verb(Option<String>);

impl Visit for Verb {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "what" {
            self.0 = value.split(' ').next().map(str::to_owned);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

impl<S: Subscriber> Layer<S> for Calls {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target() == "devplug_k8s::client"
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut verb = Verb(None);
        event.record(&mut verb);
        if let Some(verb) = verb.0 {
            let is_write = !["read", "watch", "count"].contains(&verb.as_str());
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push((Instant::now(), is_write));
        }
    }
}
