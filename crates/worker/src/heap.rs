//! Gives freed memory back. glibc would keep all that a large scan needed for a moment.

use std::time::Duration;

/// How long to wait for more work first, which would only take the memory again.
pub const TRIM_AFTER: Duration = Duration::from_millis(500);

/// With another C library it does nothing.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, touches only free chunks, and locks each arena itself.
    let _ = unsafe { nix::libc::malloc_trim(0) };
}

/// Has all threads share one heap, since glibc never trims the top of any other. It suits a process
/// whose other threads seldom work, and must come before they start.
#[allow(unsafe_code)]
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and sets a limit under the allocator's own lock.
    let _ = unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1) };
}
