//! This suite runs the daemon against a real kernel with emulated hardware. `make e2e` runs it
//! inside the guest of `tests/lab/vm`, one test at a time.
#![allow(clippy::unwrap_used, clippy::panic)]

mod machine;
mod nic;
mod operate;
mod sriov;
mod systemd;
mod udev;
mod vendors;

/// With these settings the timer never fires, so only the kernel's events can make the tests pass.
const EVENTS_ONLY: &str = "scan_interval = \"24h\"\nforget_after = \"1s\"\ntimeout = \"1m\"";
