//! This module coalesces one subscriber's events.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use devplug_sdk::{Event, Trigger};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// A burst is over after this much silence.
const QUIET_PERIOD: Duration = Duration::from_millis(5);
/// A burst that goes on is cut after this long, so that it cannot starve updates.
const LONGEST_BURST: Duration = Duration::from_millis(25);
/// More events than this count as an overflow.
const CAPACITY: usize = 1024;

/// A message from an event source to the subscriptions.
#[derive(Debug)]
pub(crate) enum Notification {
    /// The kernel announced this event.
    Event(Event),
    /// udevd has finished with this event, so its database changed. Backends saw the event already.
    Processed(Event),
    /// Events were lost.
    Overflow,
}

/// The events since the last batch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// The events, oldest first.
    pub events: Vec<Event>,
    /// Whether some events were lost.
    pub overflowed: bool,
}

/// Collects events until its owner takes them.
#[derive(Debug)]
pub struct Subscription {
    triggers: Mutex<Vec<Trigger>>,
    burst: Mutex<Option<Burst>>,
    arrived: Notify,
}

#[derive(Debug)]
struct Burst {
    batch: Batch,
    first: Instant,
    last: Instant,
}

impl Subscription {
    pub(crate) fn new(triggers: Vec<Trigger>) -> Self {
        Self { triggers: Mutex::new(triggers), burst: Mutex::default(), arrived: Notify::new() }
    }

    /// Makes the subscription collect the events that fire any of `triggers`.
    pub fn set_triggers(&self, triggers: &[Trigger]) {
        triggers.clone_into(&mut lock(&self.triggers));
    }

    pub(crate) fn wants(&self, event: &Event) -> bool {
        lock(&self.triggers).iter().any(|trigger| trigger.fires(event))
    }

    pub(crate) fn deliver(&self, notification: &Notification) {
        if let Notification::Event(event) | Notification::Processed(event) = notification
            && !self.wants(event)
        {
            return;
        }
        let now = Instant::now();
        let mut guard = lock(&self.burst);
        let burst = guard.get_or_insert(Burst { batch: Batch::default(), first: now, last: now });
        burst.last = now;
        match notification {
            Notification::Event(event) if burst.batch.events.len() < CAPACITY => {
                burst.batch.events.push(event.clone());
            }
            Notification::Event(_) | Notification::Overflow => burst.batch.overflowed = true,
            Notification::Processed(_) => {}
        }
        self.arrived.notify_one();
    }

    /// Returns when a burst is ready to be taken. Cancelling the future loses nothing.
    pub async fn ready(&self) {
        loop {
            let due = lock(&self.burst)
                .as_ref()
                .map(|b| (b.last + QUIET_PERIOD).min(b.first + LONGEST_BURST));
            match due {
                Some(due) if due <= Instant::now() => return,
                Some(due) => sleep_until(due).await,
                None => self.arrived.notified().await,
            }
        }
    }

    /// Removes and returns the collected events. Call this before a scan, so that a later event
    /// triggers another scan.
    pub fn take(&self) -> Batch {
        lock(&self.burst).take().map(|burst| burst.batch).unwrap_or_default()
    }
}

/// Locks `mutex` even if it is poisoned, because no code leaves the data half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    fn link() -> Notification {
        Notification::Event(Event::Link("eth0".into()))
    }

    fn is_ready(subscription: &Subscription) -> bool {
        subscription.ready().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_makes_one_batch() {
        let subscription = Subscription::new(vec![Trigger::Links]);
        for _ in 0..3 {
            subscription.deliver(&link());
            advance(QUIET_PERIOD / 2).await;
            assert!(!is_ready(&subscription));
        }
        subscription.ready().await;
        assert_eq!(subscription.take().events.len(), 3);
        assert!(!is_ready(&subscription));
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_burst_cannot_starve_updates() {
        let subscription = Subscription::new(vec![Trigger::Links]);
        let start = Instant::now();
        while !is_ready(&subscription) {
            assert!(start.elapsed() < LONGEST_BURST);
            subscription.deliver(&link());
            advance(Duration::from_millis(1)).await;
        }
        assert_eq!(start.elapsed(), LONGEST_BURST);
    }

    #[tokio::test(start_paused = true)]
    async fn unwanted_events_wake_nobody_but_an_overflow_wakes_all() {
        let subscription =
            Subscription::new(vec![Trigger::Subsystem("pci".into()), Trigger::Nodes]);
        subscription.deliver(&link());
        subscription.deliver(&Notification::Event(Event::Uevent(
            [("SUBSYSTEM".into(), "net".into())].into(),
        )));
        advance(LONGEST_BURST).await;
        assert!(!is_ready(&subscription));
        subscription.deliver(&Notification::Overflow);
        subscription.ready().await;
        assert_eq!(subscription.take(), Batch { events: vec![], overflowed: true });
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_subscription_overflows() {
        let subscription = Subscription::new(vec![Trigger::Links]);
        (0..=CAPACITY).for_each(|_| subscription.deliver(&link()));
        let batch = subscription.take();
        assert_eq!((batch.events.len(), batch.overflowed), (CAPACITY, true));
    }
}
