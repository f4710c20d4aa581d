//! This target fuzzes the config file, its diagnostics, and the matching of its entries.

#![no_main]

use devplug_inventory::{Entry, Pattern};
use devplug_sdk::{Device, DeviceId};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match devplugd::fuzzing::load_config(&devplug_fuzz::file("config.toml", input)) {
        Ok(backends) => {
            for entries in backends {
                devplug_fuzz::check_matching(&entries, &devices(&entries));
            }
        }
        Err(errors) => assert!(!errors.is_empty()),
    }
});

/// Returns a device for each `match` or `exclude` table, with the values that the table spells out.
fn devices(entries: &[Entry]) -> Vec<Device> {
    let selectors = entries.iter().flat_map(|entry| entry.matches.iter().chain(&entry.exclude));
    let devices = selectors.flat_map(|selector| &selector.0).map(|table| {
        let mut device = Device::new(DeviceId::fit("d"));
        for condition in table {
            let value = condition.patterns.iter().find_map(Pattern::exact);
            device.set_known(&condition.attribute, value.cloned());
        }
        device
    });
    devices.collect()
}
