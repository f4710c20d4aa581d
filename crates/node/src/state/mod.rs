//! This module keeps the saved state. Its files are versioned and written atomically, and a failure
//! to read or write them never keeps the daemon from serving.
//!
//! Each value is in the state directory, and has a copy in the plugin directory. Both files have
//! the time of the change as their modification time, and the later one counts. So a value outlasts
//! the loss of either file, and reaches the next daemon if either can be written.

pub mod file;
mod value;

pub use file::Stored;
pub use value::{RETRY_INTERVAL, State, StatePaths};
