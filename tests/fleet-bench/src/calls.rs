//! This module records each call that the reporters make, from the client's own log.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

/// Each call and each failure so far, with its time.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<(Instant, Kind)>>>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Read,
    Write,
    /// The server's flow control has turned a call away.
    Throttled,
}

/// The calls of one phase.
pub struct Tally {
    pub reads: usize,
    pub writes: usize,
    pub throttled: usize,
    /// The most calls in one second.
    pub peak: usize,
}

impl Calls {
    pub fn since(&self, start: Instant) -> Tally {
        let calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = || calls.iter().filter(|(at, _)| *at >= start);
        let count = |wanted: Kind| recent().filter(|(_, kind)| *kind == wanted).count();
        let mut by_second: BTreeMap<u64, usize> = BTreeMap::new();
        for (at, _) in recent().filter(|(_, kind)| *kind != Kind::Throttled) {
            *by_second.entry((*at - start).as_secs()).or_default() += 1;
        }
        Tally {
            reads: count(Kind::Read),
            writes: count(Kind::Write),
            throttled: count(Kind::Throttled),
            peak: by_second.into_values().max().unwrap_or(0),
        }
    }
}

struct Classifier(Option<Kind>);

impl Visit for Classifier {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "what" {
            let is_read = ["read ", "watch ", "count "].iter().any(|verb| value.starts_with(verb));
            self.0 = Some(if is_read { Kind::Read } else { Kind::Write });
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0 = (field.name() == "code" && value == 429).then_some(Kind::Throttled);
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

impl<S: Subscriber> Layer<S> for Calls {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target() == "devplug_k8s::client"
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut classifier = Classifier(None);
        event.record(&mut classifier);
        let call = classifier.0.map(|kind| (Instant::now(), kind));
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(call);
    }
}
