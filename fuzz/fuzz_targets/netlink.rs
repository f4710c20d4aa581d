//! This target parses one netlink datagram as a notification about links and routes, as a reply
//! about routes and as a reply from devlink.

#![no_main]

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    devplug_hotplug::fuzzing::link_events(datagram);
    devplug_sriov::fuzzing::read_replies(datagram);
});
