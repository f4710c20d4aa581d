//! This module counts the cards in the background, because a stuck driver must not keep a scan from
//! reporting faults.

use devplug_sysfs::BlockingRead;
use nvml_wrapper::Nvml;

/// Reads whether NVML's number of cards differs from the `expected` one.
pub(crate) struct CountChanged {
    pub(crate) nvml: &'static Nvml,
    pub(crate) expected: u32,
}

impl BlockingRead for CountChanged {
    type Key = ();
    type Value = bool;
    type Group = ();
    const THREAD_NAME: &'static str = "gpu-count";

    fn group((): &()) {}

    fn read(&self, (): &()) -> bool {
        self.nvml.device_count().is_ok_and(|count| count != self.expected)
    }

    fn needs_scan(has_changed: &bool) -> bool {
        *has_changed
    }
}
