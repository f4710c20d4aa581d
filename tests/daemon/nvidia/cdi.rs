//! These tests grant GPUs through CDI, with no container toolkit.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use super::*;
use crate::cdi::{resolve, resolve_with_shared};

const VENDOR: &str = "k8s.device-plugin.nvidia.com";

pub fn name(id: &str) -> String {
    format!("{VENDOR}/gpu={id}")
}

pub fn multiarch() -> String {
    format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)
}

pub fn paths(edits: &Value) -> Vec<&str> {
    edits["deviceNodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["path"].as_str().unwrap())
        .collect()
}

/// Returns the mounts that come with any GPU. Each path in the container maps to its source, with
/// `rw` if it is writable.
pub fn mounts(rig: &Rig) -> BTreeMap<String, String> {
    let Some((_, shared)) = resolve_with_shared(rig, &name("0")) else { return BTreeMap::new() };
    let mount = |mount: &Value| {
        let [host, container] =
            ["hostPath", "containerPath"].map(|key| mount[key].as_str().unwrap());
        (
            container.to_owned(),
            format!("{host}{}", if mount["options"][2] == "ro" { "" } else { " rw" }),
        )
    };
    shared["mounts"].as_array().unwrap().iter().map(mount).collect()
}

fn cdi_config() -> String {
    format!(
        "{EAGER}\nhost_driver_root = \"/host\"\ndisable_cdi_hooks = \"all\"\n{}",
        entry(GPUS, "nvidia", "cdi = true")
    )
}

#[test]
fn a_container_gets_the_devices_of_two_resources_by_field_and_by_annotation() {
    let entries = [
        entry(GPUS, "nvidia", "match.kind = \"gpu\"\ncdi = true\ncdi_annotation = true"),
        entry(
            LARGE,
            "nvidia",
            "match.profile = \"3g.*\"\ncdi_annotation = true\noptions.ids = \"index\"",
        ),
        entry(
            SMALL,
            "nvidia",
            "cdi_annotation = \"nvidia.cdi.k8s.io/\"\noptions.hand_over = \"mounts\"",
        ),
    ];
    let (rig, _nvml) = shaped(Gpus::MixedMig, &entries.concat());
    for (card, node) in [(0, "card1"), (0, "renderD128"), (1, "card2")] {
        put(&rig.tree.pci_dir(&FakeNvml::pci_address(card)).join("drm").join(node).join("dev"), "");
        put(&rig.path("dev/dri").join(node), "");
    }
    let (kubelet, _daemon) = serve(&rig, GPUS);
    kubelet.expect(LARGE, &slices("1.0"));
    kubelet.expect(SMALL, &slices("1.1 1.2 2.0"));
    let [card, large, small] = [(GPUS, 1), (LARGE, 1), (SMALL, 2)]
        .map(|(resource, count)| kubelet.admit("pod", resource, count).unwrap().grant);

    let annotations: BTreeMap<&String, &String> =
        [&card, &large, &small].iter().flat_map(|g| &g.annotations).collect();
    let mut seen = Vec::from_iter(
        annotations
            .iter()
            .map(|(key, value)| format!("{} {value}", key.split('_').next().unwrap())),
    );
    seen.sort();
    let expected = [
        format!("cdi.k8s.io/devplugd {}", name("1:0")),
        format!("cdi.k8s.io/devplugd {}", name(&FakeNvml::uuid(0))),
        format!("nvidia.cdi.k8s.io/devplugd {},{}", name(&slices("1.1")), name(&slices("1.2"))),
    ];
    assert_eq!(seen, expected);
    assert_eq!(card.cdi_devices[0].name, name(&FakeNvml::uuid(0)));
    assert_eq!(
        [&card, &large, &small].map(|g| (g.cdi_devices.len(), g.env.len(), g.mounts.len())),
        [(1, 0, 0), (0, 0, 0), (0, 1, 2)]
    );

    let (own, shared) = resolve_with_shared(&rig, &card.cdi_devices[0].name).unwrap();
    assert_eq!(paths(&own), ["/dev/nvidia0", "/dev/dri/card1", "/dev/dri/renderD128"]);
    assert_eq!(paths(&shared), ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]);
    assert_eq!(shared["env"][0], "NVIDIA_VISIBLE_DEVICES=void");
    let slice = resolve(&rig, &name("1:0")).unwrap();
    assert_eq!(
        paths(&slice),
        ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap156", "/dev/nvidia-caps/nvidia-cap157"]
    );
    assert_eq!(resolve(&rig, &name(&slices("1.0"))), Some(slice));
}

#[test]
fn the_drivers_files_are_mounted_under_their_usual_names_and_no_others_are() {
    let (rig, _nvml) = shaped(Gpus::BridgedPairs, &cdi_config());
    let files = [
        "usr/lib64/libc.so.6",
        "usr/lib64/libcuda.so.550.1",
        "usr/lib64/libcudart.so.12",
        "usr/lib64/libnvidia-egl-gbm.so.1.1.2",
        "usr/bin/nvidia-smi",
        "usr/bin/nvidia-uninstall",
        "usr/share/vulkan/icd.d/nvidia_icd.json",
        "usr/share/vulkan/icd.d/intel_icd.json",
        "var/run/nvidia-persistenced/socket",
    ];
    files.iter().for_each(|file| put(&rig.path("driver").join(file), ""));
    for (link, target) in [
        ("run", "/var/run"),
        ("usr/lib64/libcuda.so.2", "libcuda.so.2"),
        ("usr/lib64/libcuda.so.3", "gone"),
    ] {
        symlink(target, rig.path("driver").join(link)).unwrap();
    }
    let _served = serve(&rig, GPUS);

    let (version, mut expected) = (FakeNvml::VERSION, BTreeMap::new());
    let mut expect = |path: String, source: String| expected.insert(path, format!("/host{source}"));
    for dir in ["/usr/lib64", &multiarch(), "/usr/local/nvidia/lib64"] {
        for (library, ends) in
            [("libcuda", &["", ".1"][..]), ("libnvidia-ml", &[".1"]), ("libnvidia-gpucomp", &[])]
        {
            for end in ends.iter().copied().chain([format!(".{version}").as_str()]) {
                expect(
                    format!("{dir}/{library}.so{end}"),
                    format!("/usr/lib64/{library}.so.{version}"),
                );
            }
        }
        expect(
            format!("{dir}/libnvidia-egl-gbm.so.1.1.2"),
            "/usr/lib64/libnvidia-egl-gbm.so.1.1.2".into(),
        );
    }
    for path in
        ["/usr/bin/nvidia-smi".to_owned(), format!("/lib/firmware/nvidia/{version}/gsp_ga10x.bin")]
    {
        expect(path.clone(), path);
    }
    expect(
        "/etc/vulkan/icd.d/nvidia_icd.json".into(),
        "/usr/share/vulkan/icd.d/nvidia_icd.json".into(),
    );
    expect(
        "/run/nvidia-persistenced/socket".into(),
        "/var/run/nvidia-persistenced/socket rw".into(),
    );
    assert_eq!(mounts(&rig), expected);

    fs::remove_file(rig.path("driver/var/run/nvidia-persistenced/socket")).unwrap();
    eventually_eq(expected.len() - 1, || mounts(&rig).len());
}

#[test]
fn debians_absolute_links_stay_within_the_root() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, &cdi_config());
    fs::remove_dir_all(rig.path("driver/usr/lib64")).unwrap();
    let (dir, version) = (multiarch(), FakeNvml::VERSION);
    nvml.install_version(&format!("{}/nvidia/current", &dir[1..]), version);
    put(&rig.path(format!("driver{dir}/libnvidia-glcore.so.{version}")), "");
    fs::create_dir_all(rig.path("driver/etc/alternatives")).unwrap();
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        symlink(
            format!("{dir}/nvidia/current/{name}"),
            rig.path("driver/etc/alternatives").join(name),
        )
        .unwrap();
        symlink(format!("/etc/alternatives/{name}"), rig.path(format!("driver{dir}/{name}")))
            .unwrap();
    }
    let _served = serve(&rig, GPUS);
    let mounts = mounts(&rig);
    assert_eq!(
        mounts["/usr/lib64/libcuda.so.1"],
        format!("/host{dir}/nvidia/current/libcuda.so.{version}")
    );
    assert!(mounts.contains_key(&format!("{dir}/libnvidia-glcore.so.{version}")));
}

#[test]
fn the_spec_follows_an_upgrade_also_after_cdi_is_turned_off() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, &cdi_config());
    let (kubelet, daemon) = serve(&rig, GPUS);
    let upgrade = |version: &str| {
        nvml.install_version("usr/lib64", version);
        let cuda = format!("/host/usr/lib64/libcuda.so.{version}");
        eventually_eq(Some(cuda), || mounts(&rig).remove("/usr/lib64/libcuda.so.1"));
        assert!(mounts(&rig).values().all(|source| source.contains(version)));
        kubelet.expect(GPUS, &list(&[true; 4]));
    };
    upgrade("580.65.06");
    configure(&rig, &cdi_config().replace("cdi = true", ""));
    daemon.expect_count("the config is reloaded", 1);
    upgrade("590.44");
}

#[test]
fn what_a_runtime_would_refuse_makes_a_card_unhealthy_until_it_is_there() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, &cdi_config());
    for file in ["dev/nvidia2", "driver/usr/lib64/libcuda.so.570.86.15"] {
        fs::remove_file(rig.path(file)).unwrap();
    }
    let (kubelet, daemon) = serve(&rig, GPUS);
    kubelet.expect(GPUS, &list(&[false; 4]));
    daemon.expect_log("device is unhealthy", "reason", "libcuda.so.570.86.15 is not in");
    nvml.install();
    kubelet.expect(GPUS, &list(&[true, true, false, true]));
    daemon.expect_log("device is unhealthy", "reason", "/dev/nvidia2 does not exist");
    put(&rig.path("dev/nvidia2"), "");
    kubelet.expect(GPUS, &list(&[true; 4]));
}

#[test]
fn a_card_is_unhealthy_without_nvidia_uvm_unless_the_toolkit_would_load_it() {
    let ways = [
        ("cdi = true", false),
        ("cdi_annotation = true\noptions.hand_over = \"variable\"", false),
        ("options.hand_over = \"nodes\"", false),
        ("options.hand_over = [\"variable\", \"nodes\"]", true),
    ];
    let entries = (0..)
        .zip(ways)
        .map(|(card, (way, _))| entry(GPUS, "nvidia", &format!("match.index = {card}\n{way}")));
    let (rig, nvml) =
        shaped(Gpus::BridgedPairs, &format!("{EVENTS_ONLY}\n{}", String::from_iter(entries)));
    fs::remove_file(rig.path("dev/nvidia-uvm")).unwrap();
    let (kubelet, daemon) = serve(&rig, GPUS);
    kubelet.expect(GPUS, &list(&ways.map(|(_, is_healthy)| is_healthy)));
    daemon.expect_log("device is unhealthy", "reason", "run `nvidia-modprobe -u -c 0`");
    assert!(resolve(&rig, &name("0")).is_some());
    put(&rig.path("dev/nvidia-uvm"), "");
    nvml.event(0, FakeNvml::RECOVERY_EVENT);
    kubelet.expect(GPUS, &list(&[true; 4]));
    assert!(paths(&resolve_with_shared(&rig, &name("0")).unwrap().1).contains(&"/dev/nvidia-uvm"));
}

#[test]
fn the_switches_add_the_classes_that_the_node_has() {
    let options = "cdi = true\noptions = { gds = true, mofed = true, gdrcopy = true }";
    let (rig, _nvml) = shaped(Gpus::BridgedPairs, &entry(GPUS, "nvidia", options));
    for file in [
        "dev/nvidia-fs0",
        "dev/infiniband/uverbs0",
        "dev/infiniband/rdma_cm",
        "dev/infiniband/umad0",
        "driver/etc/cufile.json",
    ] {
        put(&rig.path(file), "");
    }
    let (kubelet, _daemon) = serve(&rig, GPUS);
    let grant = kubelet.admit("pod", GPUS, 1).unwrap().grant;
    let names = Vec::from_iter(grant.cdi_devices.iter().map(|device| device.name.as_str()));
    assert_eq!(
        names,
        [format!("{VENDOR}/gds=all"), name(&FakeNvml::uuid(0)), format!("{VENDOR}/mofed=all")]
    );
    let [gds, mofed] = [names[0], names[2]].map(|name| resolve(&rig, name).unwrap());
    assert_eq!(
        (paths(&gds), &gds["mounts"][0]["containerPath"]),
        (vec!["/dev/nvidia-fs0"], &json!("/etc/cufile.json"))
    );
    assert_eq!(
        (paths(&mofed), grant.env.len()),
        (vec!["/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"], 3)
    );
}

#[test]
fn the_other_plugins_spec_is_replaced_only_if_ours_is_needed_and_nvidias_own_never() {
    let (rig, _nvml) = shaped(Gpus::BridgedPairs, EAGER);
    for (file, kind) in [
        (format!("{VENDOR}-gpu"), format!("{VENDOR}/gpu")),
        ("nvidia".into(), "nvidia.com/gpu".into()),
    ] {
        let device =
            json!({ "name": FakeNvml::uuid(0), "containerEdits": { "env": ["THEIRS=1"] } });
        put(
            &rig.path(format!("cdi/{file}.json")),
            json!({ "cdiVersion": "0.5.0", "kind": kind, "devices": [device] }).to_string(),
        );
    }
    let is_theirs = |kind: &str| {
        resolve(&rig, &format!("{kind}/gpu={}", FakeNvml::uuid(0))).unwrap()["env"].is_array()
    };
    drop(serve(&rig, GPUS));
    assert!(is_theirs(VENDOR));
    configure(&rig, &cdi_config());
    let _served = serve(&rig, GPUS);
    assert_eq!((is_theirs(VENDOR), is_theirs("nvidia.com")), (false, true));
}
