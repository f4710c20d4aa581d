//! These tests cover devices that are made of several files.

use devplug_testkit::{eventually_eq, put};

use super::*;

const NAME: &str = "a.com/x";
const CAPTURE: &str = r#"files = [
    { path = "/dev/snd/controlC*", container_path = "/dev/snd/controlC0" },
    { path = "/dev/snd/pcmC*D0c", container_path = "/dev/snd/pcmC0D0c", permissions = "r" },
]"#;

fn bundle(name: &str, keys: &str) -> String {
    format!("[[backend.udev.bundle]]\nname = \"{name}\"\n{keys}\n")
}

/// Writes a config with the bundle `x`, and an entry for it that ends with `rest`.
fn configure(rig: &Rig, keys: &str, rest: &str) {
    let entry = entry(NAME, "udev", &format!("match.bundle = \"x\"\n{rest}"));
    rig.config(&format!("[backend.udev]\n{QUICK}\n{}{entry}", bundle("x", keys)));
}

/// Returns the files of each device, in the order of the IDs.
fn files_of_all(rig: &Rig, args: &[&str]) -> Vec<String> {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon_with(args));
    daemon.await_scans("udev");
    eventually_eq(true, || kubelet.seen(NAME).lists > 0);
    let grant = |id: &String| kubelet.allocate(id, NAME, &[id]).unwrap().grant;
    kubelet.seen(NAME).healthy().iter().map(|id| files(rig, &grant(id)).join(" ")).collect()
}

#[test]
fn each_sound_card_is_card_0_in_its_container_and_stays_the_pods_when_it_is_renumbered() {
    let rig = rig();
    configure(&rig, CAPTURE, "");
    sound_card(&rig, 3, 0, &["D3p"]);
    let cards = [sound_card(&rig, 4, 1, &["D0c", "D0p"]), sound_card(&rig, 5, 2, &["D0c"])];
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(NAME, "x.pci-0000:00:04.0 x.pci-0000:00:05.0");
    let reason = "nothing that matches /dev/snd/pcmC*D0c belongs with /dev/snd/controlC0";
    daemon.expect_log("device is not offered", "reason", reason);
    let grant = kubelet.allocate("pod", NAME, &["x.pci-0000:00:05.0"]).unwrap().grant;
    let card = |n: u32| {
        vec![
            format!("/dev/snd/controlC{n}:/dev/snd/controlC0:rw"),
            format!("/dev/snd/pcmC{n}D0c:/dev/snd/pcmC0D0c:r"),
        ]
    };
    assert_eq!(files(&rig, &grant), card(2));
    cards.iter().for_each(|card| rig.tree.unplug(&card.join("sound")));
    sound_card(&rig, 5, 1, &["D0c"]);
    eventually_eq(card(1), || files(&rig, &grant));
}

#[test]
fn files_without_hardware_pair_by_their_numbers_or_by_order() {
    let rig = rig();
    for name in ["controlC0", "controlC10", "controlC2", "pcmC10D0c", "pcmC2D0c"] {
        put(&rig.path("dev/snd").join(name), "");
    }
    let pairs = |keys: &str| {
        configure(&rig, keys, "");
        let devices = rig.devices()["resources"][0]["devices"].take();
        let paths =
            devices.as_array().unwrap().iter().map(|d| d["attributes"]["devnode"].to_string());
        Vec::from_iter(paths.map(|both| both.replace("/dev/snd/", "").replace(['"', '[', ']'], "")))
    };
    assert_eq!(pairs(CAPTURE), ["controlC2,pcmC2D0c", "controlC10,pcmC10D0c"]);
    let ordered = format!("pair_by = \"order\"\n{CAPTURE}");
    assert_eq!(pairs(&ordered), ["controlC0,pcmC10D0c", "controlC10,pcmC2D0c"]);
    assert_eq!(pairs(&ordered.replace("permissions = \"r\"", "limit = 9")).len(), 3);
}

#[test]
fn optional_files_links_directories_and_mounts() {
    let rig = rig();
    rig.tree.plug(adapter(1, Some("A"), 0));
    sound_card(&rig, 3, 0, &["D0p"]);
    dev_link(&rig, "zigbee", "ttyUSB0");
    put(&rig.path("root/opt/firmware/a.bin"), "");
    let keys = r#"files = [
        "/dev/zigbee",
        { path = "/dev/absent", optional = true },
        { path = "/dev/snd/", permissions = "rwm" },
        { path = "/opt/firmware/*.bin", container_path = "/lib/", mount = true, read_only = true },
    ]"#;
    let root = format!("--host-root={}", rig.path("root").display());
    configure(&rig, keys, "");
    let expected =
        "/dev/snd:/dev/snd:rwm /dev/ttyUSB0:/dev/zigbee:rw /opt/firmware/a.bin:/lib/a.bin:ro";
    assert_eq!(files_of_all(&rig, &[&root]), [expected]);
}

#[test]
fn with_cdi_a_directory_stands_for_its_device_files() {
    let rig = rig();
    sound_card(&rig, 3, 0, &["D0p"]);
    dev_link(&rig, "snd/by-path/card", "../controlC0");
    configure(&rig, "files = [{ path = \"/dev/snd\", container_path = \"/snd\" }]", "cdi = true");
    let expected = "/dev/snd/controlC0:/snd/controlC0:rw /dev/snd/pcmC0D0p:/snd/pcmC0D0p:rw";
    assert_eq!(files_of_all(&rig, &[]), [expected]);
}

#[test]
fn a_bundle_that_no_container_could_start_with_has_a_reason() {
    let rig = rig();
    sound_card(&rig, 3, 0, &["D0c", "D0p"]);
    dev_link(&rig, "gone0", "nothing");
    std::fs::create_dir(rig.path("dev/empty")).unwrap();
    nix::unistd::mkfifo(&rig.path("dev/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (keys, reason) in [
        (r#"files = ["/dev/snd/controlC0", "/dev/typo"]"#, "nothing matches /dev/typo"),
        (r#"files = [{ path = "/no/such", mount = true }]"#, "only if it is mounted"),
        (r#"usb = { vendor = "0bda", product = 2838 }"#, "nothing matches USB 0bda:2838"),
        (
            r#"files = [{ path = "/dev/snd/pcm*", container_path = "/dev/pcm" }]"#,
            "/dev/snd/pcmC0D0c and /dev/snd/pcmC0D0p would both be /dev/pcm",
        ),
        (
            r#"files = [{ path = "/dev/snd/controlC0", container_path = "/dev/snd" }, "/dev/snd/pcm*c"]"#,
            "/dev/snd would be a device file in the container",
        ),
        (r#"files = "/dev/gone*""#, "/dev/gone0: No such file"),
        (r#"files = "/dev/empty""#, "the directory has no device file"),
        (r#"files = "/dev/pipe""#, "it is not a device file"),
        (r#"files = "/dev/tty[0""#, "a `[` is not closed"),
        (r#"files = { path = "/dev/snd", read_only = true }"#, "write `permissions = \"r\"`"),
        ("files = \"/dev/snd\"\ncopies = 0", "`copies` must be from 1 to 65536"),
        ("", "neither `files` nor `usb`"),
    ] {
        configure(&rig, keys, "");
        let obstacle = obstacle(&rig, NAME);
        assert!(obstacle.contains(reason), "{keys}: {obstacle}");
    }
}

#[test]
fn a_mistake_in_a_bundle_is_refused_with_its_line() {
    let rig = rig();
    for (keys, line, message) in [
        (r#"files = [{ path = "/dev/a", mountPath = "/b" }]"#, 7, "unknown key `mountPath`"),
        (r#"files = [{ container_path = "/b" }]"#, 7, "`path` is missing"),
        (r#"files = ["dev/a"]"#, 7, "it must start with `/`"),
        (r#"usb = [{ vendor = "0403" }]"#, 7, "`product` is missing"),
        (r#"usb = ["0403:6001"]"#, 7, "expected a table"),
        ("files = \"/dev/a\"\npair_by = \"ordr\"", 8, "did you mean `order`"),
    ] {
        configure(&rig, keys, "");
        let outcome = rig.run(&["check"]);
        let has_place = outcome.stderr.contains(&format!("config.toml:{line}:"));
        assert!(
            outcome.status == 2 && has_place && outcome.stderr.contains(message),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_file_of_a_bundle_is_not_offered_alone_as_well() {
    let rig = rig();
    sound_card(&rig, 3, 0, &["D0c", "D0p"]);
    configure(&rig, CAPTURE, &entry("a.com/rest", "udev", "match.subsystem = \"sound\""));
    assert_eq!(ids(&rig.devices(), "a.com/rest"), ["pci-0000:00:03.0-pcmCDp"]);
}

#[test]
fn sha1_ids_are_digests_of_the_copy_and_the_paths_and_differ_between_bundles() {
    let rig = rig();
    put(&rig.path("dev/fuse"), "");
    sound_card(&rig, 3, 0, &["D0c"]);
    let sha1 = "id = \"sha1\"\npair_by = \"order\"";
    let fuse = format!("{sha1}\nfiles = \"/dev/fuse\"\ncopies = 10");
    let others = [bundle("fuse", &fuse), bundle("fuse", &fuse), bundle("again", &fuse)].concat();
    let by_name = entry("a.com/y-{bundle}", "udev", "match.bundle = \"*\"");
    configure(&rig, &format!("{sha1}\n{CAPTURE}\n{others}"), &by_name);
    let report = rig.devices();
    assert_eq!(ids(&report, NAME), ["8e312365c4c43caed695c0e3bad2b52cb3dd6fa4"]);
    assert_eq!(report["resources"][0]["devices"][0]["numa_node"], Value::Null);
    let [fuse, again] = ["a.com/y-fuse", "a.com/y-again"].map(|name| ids(&report, name));
    assert_eq!((fuse.len(), again.len()), (10, 10));
    assert!(fuse.contains(&"a68db766f638034740111848aafee2d2dcd6b642".to_owned()));
}

#[test]
fn with_sha1_ids_a_pod_follows_its_adapter_or_else_gets_the_one_that_replaced_it() {
    let rig = rig();
    configure(&rig, "id = \"sha1\"\npair_by = \"order\"\nfiles = \"/dev/ttyUSB*\"", "");
    let first = rig.tree.plug(adapter(1, Some("A"), 0));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(1, || kubelet.seen(NAME).healthy().len());
    let pod = kubelet.admit("pod", NAME, 1).unwrap();
    let mut plugged = first;
    for (serial, tty) in [("A", 1), ("B", 0)] {
        rig.tree.unplug(&plugged);
        eventually_eq(0, || host_files(&rig, &pod.grant).len());
        plugged = rig.tree.plug(adapter(2, Some(serial), tty));
        eventually_eq([format!("/dev/ttyUSB{tty}")], || host_files(&rig, &pod.grant));
        daemon.await_scans("udev");
        kubelet.expect(NAME, &pod.ids[0]);
    }
}
