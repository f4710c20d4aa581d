//! This module defines the exit statuses. Scripts depend on their values.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    /// The arguments or the config are wrong.
    BadUsage = 2,
}
