//! These tests cover the ways to grant a GPU without CDI.

use devplug_testkit::proto::ContainerAllocateResponse;

use super::*;

/// Returns Allocate's reply for these IDs, with all devices in one resource.
fn reply(rig: &Rig, backend: &str, rest: &str, ids: &[&str]) -> ContainerAllocateResponse {
    configure(rig, &format!("{backend}\n{}", entry(GPUS, "nvidia", rest)));
    let (kubelet, _daemon) = serve(rig, GPUS);
    kubelet.allocate("pod", GPUS, ids).unwrap().grant
}

fn env(grant: &ContainerAllocateResponse) -> Vec<String> {
    grant.env.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn the_variable_names_each_device_once_by_uuid_or_by_index() {
    let (card, slice) = (FakeNvml::uuid(0), slices("1.2"));
    let ids = [format!("{slice}::1"), format!("{card}::0"), format!("{slice}::0")];
    for (options, value) in
        [("", format!("{slice},{card}")), ("options.ids = \"index\"", "1:2,0".to_owned())]
    {
        let (rig, _nvml) = shaped(Gpus::MixedMig, "");
        let grant = reply(
            &rig,
            "",
            &format!("replicas = 2\n{options}"),
            &ids.each_ref().map(String::as_str),
        );
        assert_eq!(
            grant,
            ContainerAllocateResponse {
                env: [(VARIABLE.to_owned(), value)].into(),
                ..Default::default()
            }
        );
        assert!(!rig.path("cdi").exists());
    }
}

#[test]
fn volume_mounts_name_the_devices_and_the_switches_set_their_variables() {
    let (rig, _nvml) = machine(2, "");
    let options = "options = { hand_over = [\"variable\", \"mounts\"], gds = true, mofed = true, gdrcopy = true }";
    let grant = reply(&rig, "", options, &[&FakeNvml::uuid(0), &FakeNvml::uuid(1)]);
    let dir = "/var/run/nvidia-container-devices";
    let switches = ["GDRCOPY", "GDS", "MOFED"].map(|name| format!("NVIDIA_{name}=enabled"));
    assert_eq!(env(&grant), [&switches[..], &[format!("{VARIABLE}={dir}")]].concat());
    let mounts =
        grant.mounts.iter().map(|mount| format!("{}:{}", mount.host_path, mount.container_path));
    assert_eq!(
        Vec::from_iter(mounts),
        [0, 1].map(|card| format!("/dev/null:{dir}/{}", FakeNvml::uuid(card)))
    );
}

fn expected_nodes(host_root: &str, names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("{host_root}/dev/{name}:/dev/{name}:rw")).collect()
}

#[test]
fn nodes_go_by_the_minor_number_and_come_from_the_drivers_root_if_it_has_them() {
    let options = "options.hand_over = [\"variable\", \"nodes\"]";
    let moved = "host_driver_root = \"/run/nvidia/driver\"";
    for (in_root, backend, host_root, names) in [
        (
            false,
            moved.to_owned(),
            "",
            &["nvidia-uvm", "nvidia-uvm-tools", "nvidia3", "nvidiactl"][..],
        ),
        (true, moved.to_owned(), "/run/nvidia/driver", &["nvidia3", "nvidiactl"]),
        (
            true,
            format!("{moved}\nhost_dev_root = \"/\""),
            "",
            &["nvidia-uvm", "nvidia-uvm-tools", "nvidia3", "nvidiactl"],
        ),
    ] {
        let (rig, _nvml) = shaped(Gpus::Cloud, "");
        in_root.then(|| put(&rig.path("driver/dev/nvidiactl"), ""));
        let grant = reply(&rig, &backend, options, &[&FakeNvml::uuid(0)]);
        assert_eq!(nodes(&grant), expected_nodes(host_root, names));
        assert_eq!(grant.env[VARIABLE], FakeNvml::uuid(0));
    }
}

#[test]
fn a_slice_has_its_cards_node_and_those_of_its_two_instances() {
    let (rig, nvml) = shaped(Gpus::MixedMig, "");
    nvml.set("gpu2/minor", 1);
    let grant = reply(&rig, "", "options.hand_over = \"nodes\"", &[&slices("2.0")]);
    let names = [
        "nvidia-caps/nvidia-cap255",
        "nvidia-caps/nvidia-cap256",
        "nvidia-uvm",
        "nvidia-uvm-tools",
        "nvidia1",
        "nvidiactl",
    ];
    assert_eq!((nodes(&grant), env(&grant)), (expected_nodes("", &names), vec![]));
}

#[test]
fn check_warns_where_two_resources_depend_on_the_variable() {
    let rig = rig();
    let two = |first: &str, second: &str| {
        entry("a.com/a", "nvidia", &format!("match.index = 0\n{first}"))
            + &entry("a.com/b", "nvidia", second)
    };
    let mounts = "options.hand_over = \"mounts\"";
    for (entries, warning) in [
        (two("", ""), "`a.com/a` and `a.com/b`"),
        (two("cdi = true", "options.hand_over = \"variable\""), "`a.com/b` and `a.com/a`"),
        (entry("a.com/{model}", "nvidia", ""), "two resources of `a.com/{model}`"),
        (two(mounts, mounts), ""),
        (two("cdi = true", "cdi_annotation = true"), ""),
        (entry(GPUS, "nvidia", "match.index = 0\nreplicas = 2") + &entry(GPUS, "nvidia", ""), ""),
    ] {
        configure(&rig, &entries);
        let outcome = rig.run(&["check"]);
        assert_eq!(
            (outcome.status, outcome.stderr.is_empty()),
            (0, warning.is_empty()),
            "{outcome:?}"
        );
        assert!(outcome.stderr.contains(warning), "{outcome:?}");
    }
}
