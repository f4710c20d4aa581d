//! These tests cover paths as people write them, and device files that sysfs does not know.

use std::fs;

use devplug_testkit::put;

use super::*;

const NAME: &str = "a.com/x";

fn configure(rig: &Rig, rest: &str) {
    rig.config(&format!("[backend.udev]\n{QUICK}\n{}", entry(NAME, "udev", rest)));
}

#[test]
fn a_static_device_file_is_offered_and_keeps_its_id_when_its_module_loads() {
    let rig = rig();
    configure(&rig, "match = { devnode = \"/dev/net/tun\" }");
    put(&rig.path("dev/net/tun"), "");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, "net-tun");
    let grant = kubelet.admit("pod", NAME, 1).unwrap().grant;
    assert_eq!(nodes(&grant), ["/dev/net/tun:/dev/net/tun:rw"]);
    rig.tree.node(None, "misc", "net/tun", "10:200");
    daemon.await_scans("udev");
    assert_eq!((kubelet.seen(NAME).summary().as_str(), kubelet.seen(NAME).lists), ("net-tun", 1));
}

#[test]
fn a_real_device_file_needs_no_sysfs_but_is_not_offered_past_an_exclude_that_would() {
    let rig = rig().with_real(&["dev-root"]);
    configure(&rig, "match.devnode = [\"/dev/zero\", \"/dev//./null/\", \"/dev/pts/*\"]");
    assert_eq!(ids(&rig.devices(), NAME), ["null", "zero"]);
    configure(&rig, "match.devnode = \"/dev/zero\"\nexclude.subsystem = \"mem\"");
    assert!(obstacle(&rig, NAME).ends_with("excludes by `subsystem`, which cannot be read"));
}

#[test]
fn the_file_that_unplugged_hardware_leaves_behind_is_not_a_new_device() {
    let rig = rig();
    configure(&rig, "match.devnode = \"/dev/ttyUSB*\"");
    rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, "usb-0403-6001-A-if0-ttyUSB");
    fs::remove_file(rig.path("sys/dev/char/188:0")).unwrap();
    daemon.expect_log("device is not offered", "reason", "its hardware is gone");
    kubelet.expect(NAME, "");
}

#[test]
fn links_match_without_udevs_database() {
    let rig = rig();
    rig.tree.plug(adapter(1, Some("A"), 0));
    dev_link(&rig, "serial/by-id/usb-FTDI_A", "../../ttyUSB0");
    dev_link(&rig, "zigbee", "/dev/serial/by-id/usb-FTDI_A");
    for link in ["/dev/zigbee", "/dev/serial/by-id/*"] {
        configure(&rig, &format!("match.symlink = \"{link}\""));
        assert_eq!(ids(&rig.devices(), NAME), ["usb-0403-6001-A-if0-ttyUSB"]);
        assert_eq!(rig.run(&["check"]).stderr, "");
    }
}

#[test]
fn a_link_or_a_directory_that_cannot_match_is_told_what_to_write() {
    let rig = rig();
    rig.tree.plug(adapter(1, Some("A"), 0));
    sound_card(&rig, 3, 0, &["D0p"]);
    dev_link(&rig, "serial/by-id/usb-FTDI_A", "../../ttyUSB0");
    for (written, advice) in [
        (
            r#"devnode = "/dev/serial/by-id/usb-FTDI_A""#,
            r#"`symlink = "/dev/serial/by-id/usb-FTDI_A"`"#,
        ),
        (r#"devnode = "/dev/serial/by-id/*""#, r#"`symlink = "/dev/serial/by-id/*"`"#),
        (r#"devnode = "/dev/serial/by-id""#, r#"`symlink = "/dev/serial/by-id/*"`"#),
        (r#"symlink = "/dev/ttyUSB0""#, r#"`devnode = "/dev/ttyUSB0"`"#),
        (r#"devnode = "/dev/snd/""#, r#"`devnode = "/dev/snd/*"`"#),
        (r#"devnode = "/dev/snd""#, "define a bundle"),
    ] {
        configure(&rig, &format!("match = {{ {written} }}"));
        let problem = &rig.json(&["check"])["problems"][0];
        assert!(problem["help"].as_str().unwrap().contains(advice), "{problem}");
        assert_eq!(problem["line"], 8);
        assert!(obstacle(&rig, NAME).contains(advice), "{written}");
        assert!(rig.run(&["devices"]).stderr.contains("a path in the config may be wrong"));
    }
    configure(
        &rig,
        "match.subsystem = \"tty\"\nexclude.devnode = \"/dev/serial/by-id/usb-FTDI_A\"",
    );
    assert!(rig.run(&["check"]).stderr.contains("write `symlink = "));
}

#[test]
fn a_path_that_no_device_has_is_named_with_the_most_similar_one() {
    let rig = rig();
    rig.tree.plug(adapter(1, Some("A"), 0));
    for (rest, end) in [
        (r#"match.devnode = "/dev/kvm""#, r#"no device of the node has `devnode = "/dev/kvm"`"#),
        (r#"match.devnode = "/dev/ttyusb0""#, r#"; the most similar is "/dev/ttyUSB0""#),
        (r#"match = { symlink = "/dev/zigbee", subsystem = "tty" }"#, r#""/dev/zigbee"`"#),
        (r#"match = [{ devnode = "/dev/kvm" }, { vendor = "0404" }]"#, "it has no device; closest"),
    ] {
        configure(&rig, rest);
        assert!(obstacle(&rig, NAME).contains(end), "{}", obstacle(&rig, NAME));
    }
}

#[test]
fn a_missing_file_of_the_entry_makes_its_devices_unhealthy_until_it_is_there() {
    let rig = rig();
    rig.tree.node(None, "misc", "kvm", "10:232");
    configure(&rig, "match.devnode = \"/dev/kvm\"\nnodes = [\"/dev/vhost-net\"]");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, "kvm!");
    daemon.expect_log("device is unhealthy", "reason", "/dev/vhost-net in `nodes` does not exist");
    put(&rig.path("dev/vhost-net"), "");
    kubelet.expect(NAME, "kvm");
}

#[test]
fn a_path_of_the_entry_counts_against_health_only_if_the_container_could_not_start() {
    let rig = rig();
    rig.tree.node(None, "misc", "kvm", "10:232");
    put(&rig.path("dev/snd/timer"), "");
    put(&rig.path("root/opt/firmware"), "");
    dev_link(&rig, "gone", "nothing");
    let root = format!("--host-root={}", rig.path("root").display());
    for (rest, reason, warning) in [
        (r#"nodes = ["/dev/gone"]"#, "/dev/gone in `nodes` does not exist", ""),
        (r#"nodes = ["/dev/snd"]"#, "", ""),
        ("nodes = [\"/dev/snd\"]\ncdi = true", "is a directory, which CDI cannot take", ""),
        ("mounts = [\"/opt/firmware\"]\ncdi = true", "", ""),
        ("mounts = [\"/opt/typo\"]\ncdi = true", "/opt/typo in `mounts` does not exist", ""),
        (r#"mounts = ["/dev/ttyUSB0"]"#, "/dev/ttyUSB0 in `mounts` does not exist", ""),
        (r#"mounts = ["/opt/typo"]"#, "", "a container would get an empty directory"),
    ] {
        configure(&rig, &format!("match.devnode = \"/dev/kvm\"\n{rest}"));
        let outcome = rig.run(&["devices", "--json", &root]);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        let found = report["resources"][0]["devices"][0]["reason"].as_str().unwrap_or_default();
        for (found, expected) in [(found, reason), (&outcome.stderr, warning)] {
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{rest}: {found}"
            );
        }
    }
}

#[test]
fn a_directory_in_place_of_a_device_file_is_unhealthy() {
    let rig = rig();
    rig.tree.plug(adapter(1, Some("A"), 0));
    fs::remove_file(rig.path("dev/ttyUSB0")).unwrap();
    fs::create_dir(rig.path("dev/ttyUSB0")).unwrap();
    configure(&rig, "match.subsystem = \"tty\"");
    assert!(obstacle(&rig, NAME).contains("ttyUSB0 is not a device file"));
}
