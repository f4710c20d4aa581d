//! These tests run the manual's configs that replace Intel's device plugins and AWS's for EFA.

use devplug_testkit::{Kubelet, eventually_eq, put};

use super::*;

/// Adds two i915 cards, an xe PF with a VF, a server's display chip, an NPU, SGX and two EFAs.
pub fn add_hardware(rig: &Rig) {
    let add = |address: &str, ids, driver: &str| {
        let dir = rig.tree.pci(address, ids, 0x03_0000, 0);
        rig.tree.bind(address, Some(driver));
        dir
    };
    for (number, driver) in [(0, "i915"), (1, "i915"), (2, "xe"), (3, "xe")] {
        let (address, card, render) = (format!("0000:0{number}:02.0"), 100 + number, 250 + number);
        let dir = add(&address, (0x8086, 0x56c0), driver);
        rig.tree.drm_files(&dir, card, render);
        dev_link(rig, &format!("dri/by-path/pci-{address}-card"), &format!("../card{card}"));
        dev_link(rig, &format!("dri/by-path/pci-{address}-render"), &format!("../renderD{render}"));
    }
    std::os::unix::fs::symlink("../0000:03:02.0", rig.tree.pci_dir("0000:02:02.0").join("virtfn0"))
        .unwrap();
    // This leftover of the boot stops every container that Intel's plugin admits.
    dev_link(rig, "dri/by-path/pci-0000:00:02.0-platform-simple-framebuffer.0-card", "../card99");
    rig.tree.node(
        Some(&add("0000:05:00.0", (0x1a03, 0x2000), "ast")),
        "drm",
        "dri/card110",
        "226:110",
    );
    rig.tree.node(
        Some(&add("0000:00:0b.0", (0x8086, 0x7d1d), "intel_vpu")),
        "accel",
        "accel/accel0",
        "261:0",
    );
    rig.tree.node(None, "misc", "sgx_enclave", "10:125");
    rig.tree.node(None, "misc", "sgx_provision", "10:126");
    for number in [20, 21] {
        let dir = add(&format!("0000:4f:{:02x}.0", number), (0x1d0f, 0xefa1), "efa");
        let dir = rig.tree.node(
            Some(&dir),
            "infiniband_verbs",
            &format!("infiniband/uverbs{number}"),
            &format!("231:{number}"),
        );
        put(&dir.join("ibdev"), format!("rdmap79s{number}\n"));
    }
}

/// Checks the resource's count, and what a container gets for its first ID.
#[track_caller]
fn expect(rig: &Rig, kubelet: &Kubelet, resource: &str, count: usize, expected: &str) {
    eventually_eq(count, || kubelet.seen(resource).healthy().len());
    let first = kubelet.seen(resource).healthy().remove(0);
    let grant = kubelet.allocate("pod", resource, &[&first]).unwrap().grant;
    let short = |file: &String| {
        let [host, container, access] =
            [0, 1, 2].map(|n| file.replace("0000:00:", "").split(':').nth(n).unwrap().to_owned());
        assert_eq!(host, container);
        format!("{}:{access}", &host["/dev/".len()..])
    };
    assert_eq!(Vec::from_iter(files(rig, &grant).iter().map(short)).join(" "), expected);
}

fn machine(part: &str) -> Rig {
    let rig = rig();
    add_hardware(rig.config(&docs::example("intel", part)));
    rig
}

#[test]
fn the_short_config_shares_each_card() {
    let rig = machine("group");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    expect(&rig, &kubelet, "gpu.intel.com/i915", 20, "dri/card100:rw dri/renderD250:rw");
}

#[test]
fn the_full_config_gives_the_files_and_mounts_of_intels_plugin() {
    let rig = machine("by-path");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    let files = "dri/card100:rw dri/renderD250:rw dri/by-path/pci-02.0-card:ro dri/by-path/pci-02.0-render:ro";
    expect(&rig, &kubelet, "gpu.intel.com/i915", 2, files);
    kubelet.expect("gpu.intel.com/xe", "gpu.pci-0000:03:02.0");
    let all = (100..104)
        .map(|n| format!("dri/card{n}:rw"))
        .chain((250..254).map(|n| format!("dri/renderD{n}:rw")));
    expect(&rig, &kubelet, "gpu.intel.com/monitoring", 1, &Vec::from_iter(all).join(" "));
}

#[test]
fn npus_sgx_and_efa_have_their_names_and_files() {
    for (resource, count, files) in [
        ("npu.intel.com/accel", 1, "accel/accel0:rw"),
        ("sgx.intel.com/enclave", 110, "sgx_enclave:rw"),
        ("sgx.intel.com/provision", 110, "sgx_provision:rw"),
        ("vpc.amazonaws.com/efa", 2, "infiniband/uverbs20:rw"),
    ] {
        let rig = rig();
        let page = if resource.ends_with("efa") { "rdma" } else { "intel" };
        add_hardware(rig.config(&docs::example(page, resource)));
        let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
        expect(&rig, &kubelet, resource, count, files);
    }
}

#[test]
fn pods_of_the_other_plugins_keep_their_ids_and_use_up_their_share() {
    for (page, part, resource, id, path, count) in [
        ("intel", "group", "gpu.intel.com/i915", "card101-7", "/dev/dri/renderD251", 20),
        ("intel", "by-path", "gpu.intel.com/i915", "card101-0", "/dev/dri/renderD251", 2),
        ("intel", "sgx", "sgx.intel.com/enclave", "sgx-enclave-109", "/dev/sgx_enclave", 110),
        ("rdma", "efa", "vpc.amazonaws.com/efa", "rdmap79s21", "/dev/infiniband/uverbs21", 2),
    ] {
        let rig = rig();
        add_hardware(rig.config(&docs::example(page, part)));
        let kubelet = rig.kubelet();
        kubelet.admit_elsewhere("pod", resource, id, &[path]);
        let daemon = rig.daemon();
        let expect = |is_listed: bool| {
            eventually_eq((count, is_listed), || {
                let healthy = kubelet.seen(resource).healthy();
                (healthy.len(), healthy.iter().any(|one| one == id))
            });
        };
        expect(true);
        daemon.await_scans("udev");
        expect(true);
        kubelet.end("pod");
        expect(false);
    }
}
