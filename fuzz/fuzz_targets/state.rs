//! This target fuzzes each kind of saved state. `BOOT` in an input stands for this boot's ID,
//! without which no fault is restored.

#![no_main]

use std::sync::LazyLock;

static BOOT: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match std::str::from_utf8(input) {
        Ok(text) => devplugd::fuzzing::read_state(text.replace("BOOT", BOOT.trim()).as_bytes()),
        Err(_) => devplugd::fuzzing::read_state(input),
    }
});
