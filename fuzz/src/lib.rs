//! This crate has the helpers that several fuzz targets share.

use std::path::PathBuf;
use std::{env, fs, process};

use devplug_inventory::{Entry, MatchResult};
use devplug_sdk::{Device, ResourceName};

/// Returns a path in this process's own directory. libFuzzer runs no destructors, so
/// `tests/lab/fuzz` removes the directory.
pub fn scratch(name: &str) -> PathBuf {
    env::temp_dir().join(format!("devplug-fuzz-{}/{name}", process::id()))
}

/// Writes a file under [`scratch`], for a parser that takes a path.
pub fn file(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = scratch(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

/// Checks the indexed matcher against trying the entries one by one, and each name against its
/// template.
pub fn check_matching(entries: &[Entry], devices: &[Device]) {
    let takers = devplug_inventory::fuzzing::first_takers(entries, devices);
    for (device, taker) in devices.iter().zip(takers) {
        let mut expected: Option<(usize, ResourceName)> = None;
        for (index, entry) in entries.iter().enumerate() {
            let verdict = entry.match_device(device);
            assert!(!verdict.to_string().is_empty());
            if let MatchResult::Takes(name) = verdict {
                expected.get_or_insert((index, name));
            }
            check_name(entry, entries, device);
        }
        assert_eq!(taker, expected, "{device:?}");
    }
}

fn check_name(entry: &Entry, all: &[Entry], device: &Device) {
    let template = &entry.name;
    let Some(name) = template.expand(device) else {
        let has =
            |name: &String| device.attributes.get(name).is_some_and(|v| !v.items().is_empty());
        return assert!(!template.attributes().iter().all(has), "{template} fails {device:?}");
    };
    assert!(template.covers(&name), "{template} does not cover {name}");
    for other in all.iter().map(|other| &other.name).filter(|other| other.covers(&name)) {
        assert!(template.overlaps(other), "{template} and {other} share {name}");
    }
}
