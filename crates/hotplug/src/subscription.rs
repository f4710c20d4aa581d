//! Coalesces one subscriber's events.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use devplug_sdk::{Event, Trigger};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// A burst is over after this much silence.
const QUIET: Duration = Duration::from_millis(5);
/// A burst that goes on is cut after this long, so that it cannot starve updates.
const LONGEST_BURST: Duration = Duration::from_millis(25);
/// More events than this are as good as an overflow.
const CAPACITY: usize = 1024;

/// What a source has to say.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The kernel announced this.
    Event(Event),
    /// udevd has finished with this event, so its database changed. Backends saw the event already.
    Processed(Event),
    /// Events were lost.
    Overflow,
}

/// The events since the last batch.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Some were lost.
    pub overflowed: bool,
}

/// Collects events until its owner takes them.
#[derive(Debug)]
pub struct Mailbox {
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

impl Mailbox {
    pub(crate) fn new(triggers: Vec<Trigger>) -> Self {
        Self { triggers: Mutex::new(triggers), burst: Mutex::default(), arrived: Notify::new() }
    }

    /// From now on it takes the events that fire any of `triggers`.
    pub fn set_triggers(&self, triggers: &[Trigger]) {
        triggers.clone_into(&mut lock(&self.triggers));
    }

    pub(crate) fn wants(&self, event: &Event) -> bool {
        lock(&self.triggers).iter().any(|trigger| trigger.fires(event))
    }

    pub(crate) fn deliver(&self, notice: &Notice) {
        if let Notice::Event(event) | Notice::Processed(event) = notice
            && !self.wants(event)
        {
            return;
        }
        let now = Instant::now();
        let mut guard = lock(&self.burst);
        let burst = guard.get_or_insert(Burst { batch: Batch::default(), first: now, last: now });
        burst.last = now;
        match notice {
            Notice::Event(event) if burst.batch.events.len() < CAPACITY => {
                burst.batch.events.push(event.clone());
            }
            Notice::Event(_) | Notice::Overflow => burst.batch.overflowed = true,
            Notice::Processed(_) => {}
        }
        self.arrived.notify_one();
    }

    /// Returns when a burst is ready to be taken. Cancelling it loses nothing.
    pub async fn ready(&self) {
        loop {
            let due =
                lock(&self.burst).as_ref().map(|b| (b.last + QUIET).min(b.first + LONGEST_BURST));
            match due {
                Some(due) if due <= Instant::now() => return,
                Some(due) => sleep_until(due).await,
                None => self.arrived.notified().await,
            }
        }
    }

    /// Empties the mailbox. Call it before a scan, so that a later event prompts another.
    pub fn take(&self) -> Batch {
        lock(&self.burst).take().map(|burst| burst.batch).unwrap_or_default()
    }
}

/// No holder leaves the data half-changed, so a poisoned lock is still good.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    fn link() -> Notice {
        Notice::Event(Event::Link("eth0".into()))
    }

    fn is_ready(mailbox: &Mailbox) -> bool {
        mailbox.ready().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_makes_one_batch() {
        let mailbox = Mailbox::new(vec![Trigger::Links]);
        for _ in 0..3 {
            mailbox.deliver(&link());
            advance(QUIET / 2).await;
            assert!(!is_ready(&mailbox));
        }
        mailbox.ready().await;
        assert_eq!(mailbox.take().events.len(), 3);
        assert!(!is_ready(&mailbox));
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_burst_cannot_starve_updates() {
        let mailbox = Mailbox::new(vec![Trigger::Links]);
        let start = Instant::now();
        while !is_ready(&mailbox) {
            assert!(start.elapsed() < LONGEST_BURST);
            mailbox.deliver(&link());
            advance(Duration::from_millis(1)).await;
        }
        assert_eq!(start.elapsed(), LONGEST_BURST);
    }

    #[tokio::test(start_paused = true)]
    async fn unwanted_events_wake_nobody_but_an_overflow_wakes_all() {
        let mailbox = Mailbox::new(vec![Trigger::Subsystem("pci".into()), Trigger::Nodes]);
        mailbox.deliver(&link());
        mailbox.deliver(&Notice::Event(Event::Uevent([("SUBSYSTEM".into(), "net".into())].into())));
        advance(LONGEST_BURST).await;
        assert!(!is_ready(&mailbox));
        mailbox.deliver(&Notice::Overflow);
        mailbox.ready().await;
        assert_eq!(mailbox.take(), Batch { events: vec![], overflowed: true });
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_mailbox_overflows() {
        let mailbox = Mailbox::new(vec![Trigger::Links]);
        (0..=CAPACITY).for_each(|_| mailbox.deliver(&link()));
        let batch = mailbox.take();
        assert_eq!((batch.events.len(), batch.overflowed), (CAPACITY, true));
    }
}
