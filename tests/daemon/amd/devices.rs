//! These tests check which AMD devices there are, and what a pod gets.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::*;

/// Admits a pod for each size, and returns the cards of its devices. The render file tells the card.
fn place(kubelet: &Kubelet, sizes: &[usize]) -> Vec<Vec<u32>> {
    let cards = |size: &usize| {
        let grant = kubelet.admit("pod", GPUS, *size).unwrap().grant;
        let minors =
            grant.nodes.iter().filter_map(|n| n.host_path.strip_prefix("/dev/dri/renderD"));
        let cards = minors.map(|minor| (minor.parse::<u32>().unwrap() - 128) / 8);
        Vec::from_iter(BTreeSet::from_iter(cards))
    };
    sizes.iter().map(cards).collect()
}

#[test]
fn each_gpu_has_the_id_and_the_files_of_amds_plugin() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    let (kubelet, _daemon) = serve(&rig, 3);
    kubelet.expect(GPUS, "0000:10:00.0 0000:11:00.0 amdgpu_xcp_7");
    let grant = kubelet.allocate("pod", GPUS, &["0000:10:00.0", "amdgpu_xcp_7"]).unwrap().grant;
    let paths = ["dri/card1", "dri/card10", "dri/renderD128", "dri/renderD137", "kfd"];
    assert_eq!(nodes(&grant), paths.map(|path| format!("/dev/{path}:/dev/{path}:rw")));
    assert!(grant.env.is_empty() && grant.mounts.is_empty() && grant.cdi_devices.is_empty());
    assert_eq!(
        kubelet.seen(GPUS).devices["amdgpu_xcp_7"].topology.as_ref().unwrap().nodes[0].id,
        0
    );
}

#[test]
fn partitions_that_amds_plugin_misses_are_found() {
    let rig = machine(AmdModel::Mi300x, &["DPX"]);
    let platform = rig.path("sys/devices/platform");
    fs::rename(platform.join("amdgpu_xcp_0"), platform.join("amdgpu_xcp.0")).unwrap();
    write(&rig, 0, "numa_node", "-1\n");
    assert_eq!(ids(&rig.devices(), GPUS), ["0000:10:00.0", "amdgpu_xcp.0"]);
}

#[test]
fn a_change_of_mode_shows_and_a_pod_on_one_partition_leaves_its_siblings_free() {
    let rig = machine(AmdModel::Mi300x, &["SPX"]);
    let (kubelet, daemon) = serve(&rig, 1);
    rig.tree.amd_cards(AmdModel::Mi300x, &["QPX"]);
    let all = "0000:10:00.0 amdgpu_xcp_0 amdgpu_xcp_1 amdgpu_xcp_2";
    kubelet.expect(GPUS, all);
    for id in all.split(' ') {
        kubelet.allocate(id, GPUS, &[id]).unwrap();
        daemon.await_scans("amd");
        kubelet.expect(GPUS, all);
    }
    all.split(' ').for_each(|pod| kubelet.end(pod));
    rig.tree.amd_cards(AmdModel::Mi300x, &["SPX"]);
    kubelet.expect(GPUS, "0000:10:00.0");
}

#[test]
fn the_manuals_config_names_resources_by_mode_even_while_a_mode_cannot_be_read() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX", "SPX"]);
    rig.config(&docs::example("amd", "{partition_mode}"));
    let mode =
        |card| rig.tree.pci_dir(&SysfsTree::amd_address(card)).join("current_compute_partition");
    fs::remove_file(mode(2)).unwrap();
    let (kubelet, daemon) = serve(&rig, 1);
    // A link to itself cannot be read, as that file cannot during a reset.
    std::os::unix::fs::symlink(mode(0), rig.path("circle")).unwrap();
    fs::rename(rig.path("circle"), mode(0)).unwrap();
    write(&rig, 1, "current_memory_partition", "UNKNOWN\n");
    daemon.await_scans("amd");
    kubelet.expect("amd.com/spx_nps1", "0000:10:00.0");
    kubelet.expect("amd.com/dpx_nps1", "0000:11:00.0 amdgpu_xcp_7");
    kubelet.expect(GPUS, "0000:12:00.0");
}

#[test]
fn whole_cards_come_from_one_hive_even_across_numa_nodes() {
    let rig = machine(AmdModel::Mi210, &[""; 8]);
    let (kubelet, _daemon) = serve(&rig, 8);
    assert_eq!(place(&kubelet, &[2, 4, 2]), [vec![0, 2], vec![1, 3, 5, 7], vec![4, 6]]);
}

#[test]
fn partitions_are_packed_onto_few_cards() {
    let rig = machine(AmdModel::Mi300x, &["CPX"; 8]);
    let (kubelet, _daemon) = serve(&rig, 64);
    let cards = place(&kubelet, &[1, 2, 6, 5, 16, 2, 8]);
    assert_eq!(Vec::from_iter(cards.iter().map(Vec::len)), [1, 1, 1, 1, 2, 1, 1]);
    assert_eq!(BTreeSet::from_iter(cards.concat()).len(), 5, "{cards:?}");
}

#[test]
fn attributes_and_labels_describe_each_gpu() {
    let rig = machine(AmdModel::Mi300x, &["CPX"]);
    let report = rig.devices();
    assert_eq!(
        report["resources"][0]["devices"][3]["attributes"],
        json!({
            "architecture": "gfx942", "compute_partition": "CPX", "compute_units": 38, "device": "74a1",
            "family": "AI", "hive_id": "ffffffffffffffff", "integrated": false, "kind": "partition",
            "memory": "196592Mi", "memory_partition": "NPS1", "model": "AMD Instinct MI300X OAM",
            "numa_node": 0, "partition_index": 3, "partition_mode": "cpx_nps1",
            "pci_address": "0000:10:00.0", "unique_id": "ffffffffffffff9b",
        })
    );
    let labels = text(&rig, &["labels"]);
    let own = labels.lines().filter_map(|line| line.strip_prefix("amd.com/gpu."));
    assert_eq!(
        Vec::from_iter(own).join(" "),
        "compute-memory-partition=cpx_nps1 compute-partitioning-supported=true cu-count=38 \
         device-id=74a1 driver-src-version=0123456789ABCDEF0123456 driver-version= family=AI \
         memory-partitioning-supported=false present=true product-name=AMD_Instinct_MI300X_OAM \
         simd-count=152 vram=192G"
    );
    expect_all(&labels, &["beta.amd.com/gpu.family=AI\n", "beta.amd.com/gpu.family.AI=8\n"]);

    rig.tree.amd_cards(AmdModel::Mi300x, &["CPX", "SPX"]);
    let labels = text(&rig, &["labels"]);
    expect_all(&labels, &["\namd.com/gpu.cu-count.304=1\n", "\namd.com/gpu.cu-count.38=8\n"]);
    assert!(!labels.contains("cu-count=") && !labels.contains("compute-memory"), "{labels}");
}

#[test]
fn a_node_that_cannot_be_read_costs_no_whole_card_and_is_explained() {
    let rig = machine(AmdModel::Mi300x, &["SPX", "DPX"]);
    for node in [1, 9, 10] {
        let properties = rig.path(format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"));
        fs::remove_file(&properties).unwrap();
        fs::create_dir(properties).unwrap();
    }
    assert_eq!(ids(&rig.devices(), GPUS), ["0000:10:00.0"]);
    expect_all(&text(&rig, &["devices"]), &["0000:11:00.0 cannot read", "privileged"]);
}

#[test]
fn the_backend_waits_for_its_driver() {
    let rig = rig();
    rig.config(&format!("[backend.amd]\n{QUICK}"));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("the backend is waiting", "backend", "amd");
    expect_all(&rig.run(&["doctor"]).stdout, &["modprobe amdgpu"]);
    rig.tree.amd_cards(AmdModel::Mi210, &[""]);
    kubelet.expect(GPUS, "0000:10:00.0");
}
