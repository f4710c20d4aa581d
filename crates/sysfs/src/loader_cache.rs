//! This module reads `ld.so.cache`, in which glibc's `ldconfig` lists a system's libraries.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memchr::memmem;

/// The table begins with this. Before glibc 2.32, one in an older format precedes it.
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_LEN: usize = 48;
const ENTRY_LEN: usize = 24;

/// Returns the paths of the libraries with this name, whatever their architecture.
pub fn paths_of(cache: &[u8], name: &str) -> Vec<PathBuf> {
    let table = memmem::find(cache, MAGIC).map_or(&[][..], |start| &cache[start..]);
    let count = number(table, MAGIC.len()).unwrap_or(0);
    let entries = table.get(HEADER_LEN..).unwrap_or_default().chunks_exact(ENTRY_LEN).take(count);
    // An entry has its flags, and then the offsets of its name and its path in the table.
    let text = |entry: &[u8], at: usize| {
        let text = CStr::from_bytes_until_nul(table.get(number(entry, at)?..)?).ok()?;
        Some(OsStr::from_bytes(text.to_bytes()))
    };
    let named = entries.filter(|entry| text(entry, 4) == Some(name.as_ref()));
    named.filter_map(|entry| text(entry, 8)).map(PathBuf::from).collect()
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_is_cut_short_or_miscounted_gives_what_it_has() {
        let mut cache = [MAGIC, &u32::MAX.to_ne_bytes(), &[0; 24]].concat();
        cache.extend([0x303_u32, 72, 77, 0, 0, 0].map(u32::to_ne_bytes).concat());
        cache.extend(b"a.so\0/opt/a.so\0");
        assert_eq!(paths_of(&cache, "a.so"), [PathBuf::from("/opt/a.so")]);
        for length in 0..cache.len() {
            assert_eq!(paths_of(&cache[..length], "a.so"), [] as [PathBuf; 0]);
        }
    }
}
