//! These tests run `devplugd init` on made-up nodes, and then try the config that it prints.

use std::collections::BTreeMap;

use devplug_testkit::{AmdModel, FakeNvml, Usb, put};

use crate::operate::expect_all;
use crate::*;

/// Returns the config, and the devices that it offers in each resource.
fn init(rig: &Rig, args: &[&str]) -> (String, BTreeMap<String, Vec<String>>) {
    let host_root = format!("--host-root={}", rig.path("driver").display());
    let outcome = rig.run(&[&["init", &host_root], args].concat());
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{outcome:?}");
    rig.config(&outcome.stdout);
    let problems = rig.json(&["check"])["problems"].as_array().unwrap().len();
    let report = rig.json(&["devices", &host_root]);
    let is_empty = report["resources"].as_array().unwrap().is_empty();
    assert_eq!(problems, usize::from(is_empty), "only an empty config has a warning");
    let names = report["resources"].as_array().unwrap().iter().map(|one| one["name"].as_str());
    (outcome.stdout, names.flatten().map(|name| (name.to_owned(), ids(&report, name))).collect())
}

fn counts(offered: &BTreeMap<String, Vec<String>>) -> String {
    Vec::from_iter(offered.iter().map(|(name, ids)| format!("{name}={}", ids.len()))).join(" ")
}

#[test]
fn a_node_with_nothing_gets_a_valid_config_that_says_why_backends_are_off() {
    let (config, offered) = init(&rig(), &[]);
    assert_eq!(counts(&offered), "");
    expect_all(
        &config,
        &["# The backend nvidia is off: ", "# [backend.sriov]", "\n[backend.udev]"],
    );
}

#[test]
fn the_cookbooks_hardware_is_offered_and_a_disk_or_a_console_is_not() {
    let rig = rig();
    udev::cookbook::add_hardware(&rig);
    rig.tree.node(None, "block", "sda", "8:0");
    rig.tree.node(None, "tty", "ttyS0", "4:64");
    for (address, driver, files) in [
        ("0000:00:02.0", "i915", &["card0", "renderD128"][..]),
        ("0000:00:05.0", "ast", &["card1"]),
    ] {
        let card = rig.tree.pci(address, (0x8086, 0x3e92), 0x03_0000, 0);
        rig.tree.bind(address, Some(driver));
        for name in files {
            let minor = name.trim_start_matches(char::is_alphabetic);
            rig.tree.node(Some(&card), "drm", &format!("dri/{name}"), &format!("226:{minor}"));
        }
    }
    let (_, offered) = init(&rig, &["--domain=a.com"]);
    assert_eq!(
        counts(&offered),
        "a.com/camera_046d_0825=1 a.com/coral=2 a.com/fuse=1 a.com/header=1 a.com/kvm=1 \
         a.com/rtl_sdr=1 a.com/serial_0403_6001=1 a.com/serial_0403_6001_2=1 a.com/sound=1 a.com/tun=1 \
         gpu.intel.com/i915=1"
    );
    assert_eq!(offered["gpu.intel.com/i915"], ["pci-0000:00:02.0"]);
}

#[test]
fn vfs_are_grouped_by_pf_and_driver_and_a_whole_nic_is_only_suggested() {
    let rig = rig_with_vfs("");
    let bound = rig.tree.vf(PF, 2, Some("vfio-pci"));
    rig.tree.pf("0000:5e:00.0", "ens2f0", 0);
    let (config, offered) = init(&rig, &[]);
    assert_eq!(counts(&offered), "example.com/vf_ens1f0=2 example.com/vfio_ens1f0=1");
    assert_eq!(offered["example.com/vfio_ens1f0"], [bound]);

    let (_, suggestion) = config.split_once("ens2f0, which has no VFs yet.\n").unwrap();
    let suggestion = suggestion.split("\n\n").next().unwrap();
    rig.config(&config.replace(suggestion, &suggestion.replace("# ", "")));
    assert_eq!(ids(&rig.devices(), "example.com/ens2f0"), ["0000:5e:00.0"]);
}

#[test]
fn gpus_get_the_default_resource() {
    let rig = rig();
    rig.nvml(2).install();
    let (config, offered) = init(&rig, &[]);
    assert_eq!(offered["nvidia.com/gpu"], [FakeNvml::uuid(0), FakeNvml::uuid(1)]);
    expect_all(&config, &["# This node has 2 of NVIDIA "]);
}

#[test]
fn amd_intel_rdma_and_passthrough_hardware_is_known() {
    let rig = rig();
    rig.tree.amd_cards(AmdModel::Mi300x, &["SPX", "DPX"]);
    udev::vendors::add_hardware(&rig);
    rdma::add_hardware(&rig);
    vfio::add_hardware(&rig);
    let (config, offered) = init(&rig, &["--domain=a.com"]);
    assert_eq!(
        counts(&offered),
        "a.com/mdev_nvidia_222=2 a.com/pci_10de_2204=2 a.com/rdma_eth0=1 a.com/rdma_ib0=1 a.com/rdma_ib1=1 \
         amd.com/gpu=3 gpu.intel.com/i915=2 gpu.intel.com/xe=1 npu.intel.com/accel=1 \
         sgx.intel.com/enclave=1 sgx.intel.com/provision=1 vpc.amazonaws.com/efa=2"
    );
    expect_all(&config, &["1 of AMD Instinct MI300X OAM, 2 of AMD Instinct MI300X OAM partition."]);
}

#[test]
fn text_from_a_device_stays_text() {
    let rig = rig();
    for (port, serial) in (1..).zip(["A", "*\"\n[metrics]", "[0-9]"]) {
        rig.tree.plug(Usb { bus: 1, port, serial: Some(serial), tty: port });
    }
    let stick = rig.tree.plug_product(Usb { bus: 1, port: 9, serial: None, tty: 9 }, (1, 2));
    rig.tree.node(Some(&stick), "tty", "tty\u{1b}[2J", "166:0");
    put(&rig.path("dev/fuse"), "");
    let (config, offered) = init(&rig, &[]);
    assert!(!config.contains("metrics") && !config.contains('\u{1b}'), "{config}");
    assert_eq!(offered["example.com/serial_0403_6001"], ["usb-0403-6001-A-if0-ttyUSB"]);
    assert_eq!(offered["example.com/serial_0403_6001_2"].len(), 2);
}
