//! These tests cover Tegra boards and WSL 2, on made-up trees.

use std::fs;
use std::os::unix::fs::symlink;

use super::cdi::{multiarch, name, paths};
use super::*;
use crate::cdi::resolve_with_shared;

const LISTS: &str = "driver/etc/nvidia-container-runtime/host-files-for-container.d";

fn host(files: &[&str], rest: &str) -> Rig {
    let rig = rig().with_driver_as_host_root();
    files.iter().for_each(|file| put(&rig.path(file), ""));
    rig.config(&format!("[backend.nvidia]\n{EAGER}\n{rest}"));
    rig
}

/// Returns the source of the mount at `target` that comes with a CDI device.
fn source(rig: &Rig, device: &str, target: &str) -> Option<String> {
    let (_, shared) = resolve_with_shared(rig, &name(device)).unwrap();
    let mut mounts = shared["mounts"].as_array().unwrap().iter();
    Some(mounts.find(|mount| mount["containerPath"] == target)?["hostPath"].as_str()?.to_owned())
}

#[test]
fn a_tegra_board_is_known_by_any_of_its_signs_and_has_one_device() {
    type Sign = fn(&Rig);
    let signs: [(&str, Sign); 5] = [
        ("", |rig| put(&rig.path("driver/etc/nv_tegra_release"), "# R36")),
        ("", |rig| put(&rig.path("sys/devices/soc0/family"), "Tegra\n")),
        ("", |rig| rig.nvml(1).install().set("gpu0/name", "Orin (nvgpu)")),
        ("", |rig| rig.nvml(1).install().set("gpu0/name", "NVIDIA Thor")),
        ("platform = \"tegra\"", |_| {}),
    ];
    for (settings, sign) in signs {
        let options = "replicas = 2\noptions.hand_over = [\"variable\", \"nodes\"]";
        let rig = host(&[], &format!("{settings}\n{}", entry(GPUS, "nvidia", options)));
        sign(&rig);
        let (kubelet, _daemon) = serve(&rig, GPUS);
        kubelet.expect(GPUS, "tegra::0 tegra::1");
        let grant = kubelet.admit("pod", GPUS, 1).unwrap().grant;
        assert_eq!((grant.env[VARIABLE].as_str(), grant.nodes.len()), ("tegra", 0));
    }
}

#[test]
fn a_card_in_a_tegra_machine_waits_for_its_driver_and_nvml_can_be_insisted_on() {
    let rig = host(&["driver/etc/nv_tegra_release"], "");
    rig.tree.pci_below("pci0000:00", "0000:01:00.0", (0x10de, 0x2342), 0x03_0200, 0);
    assert_eq!(rig.devices()["backends"][0]["status"], "waiting");
    let nvml = rig.nvml(1);
    nvml.install();
    assert_eq!(ids(&rig.devices(), GPUS), [FakeNvml::uuid(0)]);
    nvml.set("gpu0/name", "Orin (nvgpu)");
    rig.config("[backend.nvidia]\nplatform = \"nvml\"");
    assert_eq!(ids(&rig.devices(), GPUS), [FakeNvml::uuid(0)]);
}

#[test]
fn a_tegra_boards_spec_comes_from_its_lists() {
    let files = [
        "driver/etc/nv_tegra_release",
        "driver/usr/lib/a/nvidia/libcuda.so.1.1",
        "driver/usr/lib/a/nvidia/libnvrm_gpu.so",
        "driver/lib/firmware/tegra23x/blob",
        "dev/nvmap",
        "dev/nvgpu/igpu0/ctrl",
        "dev/nvgpu/igpu0/power",
    ];
    let rig = host(&files, &entry(GPUS, "nvidia", "cdi = true"));
    let (kubelet, daemon) = serve(&rig, GPUS);
    daemon.expect_log("device is unhealthy", "reason", "host-files-for-container.d names a file");

    symlink("nvidia/libcuda.so.1.1", rig.path("driver/usr/lib/a/libcuda.so")).unwrap();
    let devices = "\u{feff}dev, /dev/nvmap\r\ndev,/dev/nvgpu/igpu0/*\r\ndev, /dev/nvgpu\r\ndev, /dev/gone\r\n";
    put(&rig.path(LISTS).join("devices.csv"), devices);
    let drivers = "# a comment\nlib, /usr/lib/a/nvidia/libcuda.so.1.1\nlib, /usr/lib/a/nvidia/libnv*\n\
        sym, /usr/lib/a/libcuda.so\ndir, /lib/firmware/tegra23x\nlib, /gone\nfile, /etc\nlib, etc\n";
    put(&rig.path(LISTS).join("drivers.csv"), drivers);
    kubelet.expect(GPUS, "tegra");
    assert_eq!(kubelet.admit("pod", GPUS, 1).unwrap().grant.cdi_devices[0].name, name("tegra"));
    let (own, _) = resolve_with_shared(&rig, &name("0")).unwrap();
    assert_eq!(paths(&own), ["/dev/nvmap", "/dev/nvgpu/igpu0/ctrl", "/dev/nvgpu/igpu0/power"]);
    for (target, expected) in [
        (&*format!("{}/libcuda.so.1", multiarch()), Some("/usr/lib/a/nvidia/libcuda.so.1.1")),
        ("/usr/lib/a/libcuda.so", Some("/usr/lib/a/nvidia/libcuda.so.1.1")),
        ("/usr/lib/a/nvidia/libnvrm_gpu.so", Some("/usr/lib/a/nvidia/libnvrm_gpu.so")),
        ("/lib/firmware/tegra23x", Some("/lib/firmware/tegra23x")),
        ("/etc/nv_tegra_release", Some("/etc/nv_tegra_release")),
        ("/gone", None),
        ("/etc", None),
    ] {
        assert_eq!(source(&rig, "tegra", target).as_deref(), expected, "{target}");
    }
}

#[test]
fn wsl_has_one_device_for_all_gpus_and_brings_the_driver_stores() {
    let options = "cdi = true\noptions.hand_over = [\"variable\", \"nodes\"]";
    let files = [
        "driver/usr/lib/wsl/lib/libdxcore.so",
        "driver/usr/lib/wsl/drivers/iigd.inf_1/a.so",
        "dev/dxg",
    ];
    let rig = host(&files, &entry(GPUS, "nvidia", options));
    assert_eq!(rig.devices()["backends"][0]["status"], "waiting");
    let store = "/usr/lib/wsl/drivers/nv_dispi.inf_amd64_1";
    put(&rig.path(format!("driver{store}/libcuda.so.1.1")), "");
    let (kubelet, _daemon) = serve(&rig, GPUS);
    let grant = kubelet.admit("pod", GPUS, 1).unwrap().grant;
    assert_eq!((&*grant.env[VARIABLE], &*grant.nodes[0].host_path), ("all", "/dev/dxg"));
    assert_eq!(grant.cdi_devices[0].name, name("all"));
    assert_eq!(source(&rig, "all", store).as_deref(), Some(store));
    assert_eq!(source(&rig, "all", "/usr/lib/wsl/drivers/iigd.inf_1"), None);
    let cuda = || source(&rig, "all", "/usr/lib64/libcuda.so.1").unwrap();
    assert_eq!(cuda(), format!("{store}/libcuda.so.1.1"));

    ["nvidia-smi", "libcuda.so.1"]
        .iter()
        .for_each(|name| put(&rig.path("driver/usr/lib/wsl/lib").join(name), ""));
    eventually_eq("/usr/lib/wsl/lib/libcuda.so.1", cuda);
    assert_eq!(source(&rig, "all", "/usr/bin/nvidia-smi").unwrap(), "/usr/lib/wsl/lib/nvidia-smi");
    fs::remove_file(rig.path("dev/dxg")).unwrap();
    kubelet.expect(GPUS, "all!");
}
