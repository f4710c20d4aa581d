//! Every loop that tries again after a failure takes its delays from here.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// A delay that doubles after each failure, up to a limit. The number of retries has no limit.
#[derive(Debug)]
pub struct Backoff {
    policy: ExponentialBuilder,
    current: Duration,
    later: ExponentialBackoff,
}

impl Backoff {
    /// Returns a backoff whose delays each have a random part of up to their own length, so that
    /// loops which failed together do not try again together.
    pub fn with_jitter(first: Duration, longest: Duration) -> Self {
        Self::start(Self::exact(first, longest).policy.with_jitter())
    }

    /// Returns a backoff with no random part, which suits a deadline or a delay that the log
    /// states.
    pub fn exact(first: Duration, longest: Duration) -> Self {
        let policy = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self::start(policy.without_max_times())
    }

    fn start(policy: ExponentialBuilder) -> Self {
        let mut later = policy.build();
        Self { policy, current: later.next().unwrap_or_default(), later }
    }

    /// Returns the policy alone, for a crate that does not depend on this one.
    pub fn policy(&self) -> ExponentialBuilder {
        self.policy
    }

    /// Returns the delay for the next failure, without counting one.
    pub fn current(&self) -> Duration {
        self.current
    }

    /// Counts a failure, and returns its delay.
    pub fn next_delay(&mut self) -> Duration {
        let later = self.later.next().unwrap_or(self.current);
        std::mem::replace(&mut self.current, later)
    }

    /// Goes back to the first delay.
    pub fn reset(&mut self) {
        *self = Self::start(self.policy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn delays_double_up_to_the_limit_and_start_over_after_a_reset() {
        let mut backoff = Backoff::exact(5 * SECOND, 60 * SECOND);
        assert_eq!([(); 6].map(|()| backoff.next_delay().as_secs()), [5, 10, 20, 40, 60, 60]);
        backoff.reset();
        assert_eq!([backoff.current(), backoff.next_delay()], [5 * SECOND; 2]);
    }

    #[test]
    fn jitter_at_most_doubles_a_delay() {
        let mut backoff = Backoff::with_jitter(SECOND, 4 * SECOND);
        for least in [1, 2, 4, 4].map(Duration::from_secs) {
            assert!((least..=2 * least).contains(&backoff.next_delay()));
        }
    }
}
