//! The fuzz targets in `fuzz/` call this function.

use crate::state::file::{Stored, decode, encode};

/// Reads a file of saved state, and asserts that the value is the same after it has been written
/// and read again.
pub fn read_state<T: Stored>(bytes: &[u8]) -> Option<T> {
    let value: T = decode(bytes).ok()?;
    let again = encode(&value).ok().and_then(|bytes| decode::<T>(&bytes).ok());
    assert!(again.as_ref() == Some(&value));
    Some(value)
}
