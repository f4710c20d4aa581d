//! This module makes the daemon's periodic work fall on the same instants. On an idle node, waking up
//! with cold caches costs as much as the work itself.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

/// Each daemon has its own origin, so the nodes of a cluster do not poll in step.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Returns the time of the first poll after `last`, which is at most one `interval` later. Polls
/// coincide whenever their intervals have a common multiple.
pub fn next_poll(last: Instant, interval: Duration) -> Instant {
    let into_interval = last.duration_since(*ORIGIN).as_nanos().checked_rem(interval.as_nanos());
    last + interval - Duration::from_nanos_u128(into_interval.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_that_began_at_any_times_coincide_and_none_comes_late() {
        let at = |millis: u64| *ORIGIN + Duration::from_millis(millis);
        let next = |last: u64, seconds: u64| next_poll(at(last), Duration::from_secs(seconds));
        assert_eq!([next(20_001, 10), next(15_700, 15), next(3, 30)], [at(30_000); 3]);
        assert_eq!([next(30_000, 10), next(30_002, 10)], [at(40_000); 2]);
        assert_eq!(next(5, 0), at(5));
    }
}
