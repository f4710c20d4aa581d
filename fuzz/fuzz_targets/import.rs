//! This target fuzzes `devplugd import`. An input is a line of arguments, and then the other
//! plugin's file.

#![no_main]

use devplug_fuzz::file;
use devplugd::fuzzing::{import, load_config};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(end) = input.iter().position(|byte| *byte == b'\n') else { return };
    let line = String::from_utf8_lossy(&input[..end]);
    let path = file("input", &input[end + 1..]);
    // The target's own path goes first, so that the input cannot name another file.
    let mut arguments = Vec::from_iter(line.split(' '));
    arguments.insert(1, path.to_str().unwrap());
    match import(&arguments) {
        Ok(toml) => drop(load_config(&file("config.toml", toml)).unwrap()),
        Err(errors) => assert!(!errors.is_empty()),
    }
});
