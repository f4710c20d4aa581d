//! This module tells when the node booted, so that files from an earlier boot can be recognised.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::time::ClockId;

/// The kernel's ID of the current boot.
pub static BOOT_ID: LazyLock<Option<String>> = LazyLock::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
});

/// Returns a time a second before the boot, because the kernel's clock for files lags.
pub fn boot_time() -> SystemTime {
    let uptime = ClockId::CLOCK_BOOTTIME.now().map(Duration::from);
    uptime.map_or(UNIX_EPOCH, |uptime| SystemTime::now() - uptime - Duration::from_secs(1))
}
