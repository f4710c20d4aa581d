//! This module returns freed memory to the kernel. glibc would keep all the memory that a large
//! scan needed for a moment.

use std::time::Duration;

/// A process waits this long for more work before it trims, because that work would only take the
/// memory again.
pub const TRIM_AFTER: Duration = Duration::from_millis(500);

/// Returns the heap's free pages to the kernel. With a C library other than glibc, this does
/// nothing.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the function takes no pointer, touches only free chunks, and locks each arena itself.
    let _ = unsafe { nix::libc::malloc_trim(0) };
}

/// Makes all threads share `count` heaps. Each heap costs memory, and glibc trims the top of only the
/// first. This must be called before the threads start.
#[allow(unsafe_code)]
pub fn share_heaps(count: u8) {
    #[cfg(target_env = "gnu")]
    // SAFETY: the function takes no pointer, and sets a limit under the allocator's own lock.
    let _ = unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, count.into()) };
}
