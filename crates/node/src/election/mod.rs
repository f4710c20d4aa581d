//! The election lets one daemon of an instance lead at a time: the newest that is ready.
//!
//! A new daemon scans, and then announces that it is ready. The leader sees that, cuts its
//! connections and releases a lock. The new daemon takes the lock and registers. The former leader
//! becomes a standby, and leads again if the new one dies. The former leader keeps
//! answering for the devices that both offer alike, so that no pod is refused in between.
//!
//! The [`Candidate`] takes part in the election. The rest of the daemon sees only the [`Election`].

mod candidate;
mod leadership;
mod peers;
mod rank;
mod readiness;

pub use candidate::Candidate;
pub use leadership::{Election, LeaderGuard, Role};
pub(crate) use peers::served_by_other_instances;
pub use rank::Rank;
pub use readiness::ScanProgress;
