//! This module tells a card that hangs from a driver that is busy.
//!
//! One lock spans the driver, so a slow call for one card can delay the calls for all. A card
//! therefore counts as hung early only if the driver has answered for another card meanwhile.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// What can be said of a card from the time that its calls take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Responsiveness {
    Idle,
    Probing,
    /// A call has been overdue since this instant, and the whole driver may be busy.
    Overdue(Instant),
    Hung,
}

/// The timing of the calls for all cards, by their indexes.
pub(crate) struct Activity {
    /// A call that takes longer than this is overdue.
    pub(crate) call_timeout: Duration,
    /// A driver that answers for no card for this long is dead. A request to a card's firmware may
    /// take 45 s, which the default exceeds.
    pub(crate) stall_timeout: Duration,
    timings: Mutex<Timings>,
}

struct Timings {
    cards: Vec<CardTiming>,
    /// When an overdue call last returned. Until then, other calls may have waited for that one.
    stall_end: Option<Instant>,
}

#[derive(Debug, Clone, Copy, Default)]
struct CardTiming {
    /// When the current call began, or when a probe was requested that has made no call yet.
    waiting_since: Option<Instant>,
    /// When the last finished probe began.
    last_probe: Option<Instant>,
    has_answered: bool,
}

impl Activity {
    /// `timeout` is the backend's time limit for a call of the daemon.
    pub(crate) fn new(cards: usize, timeout: Duration) -> Self {
        let timings = Timings { cards: vec![CardTiming::default(); cards], stall_end: None };
        Self { call_timeout: timeout / 2, stall_timeout: timeout * 6, timings: timings.into() }
    }

    pub(super) fn request_probe(&self, card: usize, now: Instant) {
        self.timings().cards[card].waiting_since.get_or_insert(now);
    }

    /// Records that the card's previous call has returned, and that another begins.
    pub(super) fn begin_call(&self, card: usize, now: Instant) {
        self.end_call(card, now).cards[card].waiting_since = Some(now);
    }

    pub(super) fn end_probe(&self, card: usize, began: Instant, has_answered: bool, now: Instant) {
        self.end_call(card, now).cards[card] =
            CardTiming { waiting_since: None, last_probe: Some(began), has_answered };
    }

    pub(crate) fn of(&self, card: usize, now: Instant) -> Responsiveness {
        let timings = self.timings();
        let Some(since) = timings.cards[card].waiting_since else { return Responsiveness::Idle };
        let due = timings.stall_end.map_or(since, |end| end.max(since)) + self.call_timeout;
        let answered_later =
            |other: &CardTiming| other.has_answered && other.last_probe > Some(due);
        if now > since + self.stall_timeout || timings.cards.iter().any(answered_later) {
            Responsiveness::Hung
        } else if now > due {
            Responsiveness::Overdue(due)
        } else {
            Responsiveness::Probing
        }
    }

    pub(crate) fn of_all(&self, now: Instant) -> Vec<Responsiveness> {
        let count = self.timings().cards.len();
        (0..count).map(|card| self.of(card, now)).collect()
    }

    /// Returns whether any card's probe is requested or running.
    pub(crate) fn has_open_probe(&self) -> bool {
        self.timings().cards.iter().any(|card| card.waiting_since.is_some())
    }

    /// Returns whether the card is idle, and has not been probed since `instant`.
    pub(crate) fn is_unprobed_since(&self, card: usize, instant: Instant) -> bool {
        let timing = self.timings().cards[card];
        timing.waiting_since.is_none() && timing.last_probe <= Some(instant)
    }

    fn end_call(&self, card: usize, now: Instant) -> MutexGuard<'_, Timings> {
        let mut timings = self.timings();
        if timings.cards[card].waiting_since.is_some_and(|since| now > since + self.call_timeout) {
            timings.stall_end = Some(now);
        }
        timings
    }

    fn timings(&self) -> MutexGuard<'_, Timings> {
        self.timings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::Responsiveness::*;
    use super::*;

    /// Returns two cards with the default timeout whose calls begin at second 0, and a clock.
    fn two_cards() -> (Activity, impl Fn(u64) -> Instant) {
        let (activity, start) = (Activity::new(2, Duration::from_secs(10)), Instant::now());
        (0..2).for_each(|card| activity.begin_call(card, start));
        (activity, move |seconds| start + Duration::from_secs(seconds))
    }

    #[test]
    fn a_driver_that_answers_for_no_card_has_a_minute() {
        let (activity, at) = two_cards();
        assert_eq!(activity.of_all(at(4)), [Probing; 2]);
        assert_eq!(activity.of_all(at(8)), [Overdue(at(5)); 2]);
        assert_eq!(activity.of_all(at(59)), [Overdue(at(5)); 2]);
        assert_eq!(activity.of_all(at(61)), [Hung; 2]);
    }

    #[test]
    fn the_card_that_returns_last_from_a_stall_is_not_blamed() {
        let (activity, at) = two_cards();
        activity.end_probe(0, at(0), true, at(45));
        activity.end_probe(0, at(45), true, at(45));
        assert_eq!(activity.of_all(at(46)), [Idle, Probing]);
    }

    #[test]
    fn a_card_is_hung_once_another_has_answered_a_later_probe() {
        let (activity, at) = two_cards();
        activity.end_probe(0, at(0), true, at(0));
        assert_eq!(activity.of(1, at(6)), Overdue(at(5)));
        assert!(activity.is_unprobed_since(0, at(5)));
        activity.end_probe(0, at(6), false, at(6));
        assert_eq!(activity.of(1, at(6)), Overdue(at(5)));
        assert!(!activity.is_unprobed_since(0, at(5)));
        activity.end_probe(0, at(7), true, at(7));
        assert_eq!(activity.of(1, at(7)), Hung);
    }

    #[test]
    fn a_long_probe_of_many_calls_is_not_overdue() {
        let (activity, at) = two_cards();
        for second in (3..100).step_by(3) {
            activity.end_probe(0, at(second), true, at(second));
            assert_eq!(activity.of(1, at(second)), Probing);
            activity.begin_call(1, at(second));
        }
    }
}
