//! Saved state: versioned, written atomically, and never in the way of serving.
//!
//! Each value is in the state directory, and has a copy in the plugin directory. Both files have the
//! time of the change as their modification time, and the later one counts. So a value outlasts the
//! loss of either, and reaches the next daemon if either can be written.

pub(crate) mod file;
mod value;

pub use file::Stored;
pub use value::{RETRY_INTERVAL, State, StatePaths};
