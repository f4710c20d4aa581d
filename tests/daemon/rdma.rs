//! These tests cover the rdma backend, on made-up trees.

use devplug_testkit::{eventually_eq, put};

use crate::operate::{expect_all, text};
use crate::*;

const ADAPTERS: [&str; 2] = ["0000:81:00.0", "0000:81:00.1"];
const SHARED: &str = "rdma/shared";

/// Adds the InfiniBand adapters `ib0` and `ib1`, and soft RoCE over `eth0`.
pub fn add_hardware(rig: &Rig) {
    for (number, address) in (0..).zip(ADAPTERS) {
        let dir = rig.tree.pci(address, (0x15b3, 0x1017), 0x02_0700, 1);
        rig.tree.bind(address, Some("mlx5_core"));
        rig.tree.interface(&dir, &format!("ib{number}"));
        rig.tree.rdma(&dir, number, "0xffff");
        set_state(rig, number as usize, 1, "4: ACTIVE");
    }
    let virtual_devices = rig.path("sys/devices/virtual");
    rig.tree.rdma(&virtual_devices, 9, "0xffff");
    rig.tree.interface(&virtual_devices, "cni0");
    put(&virtual_devices.join("infiniband/mlx5_9/parent"), "eth0\n");
    put(&rig.path("sys/class/misc/rdma_cm/dev"), "10:58\n");
}

fn set_state(rig: &Rig, adapter: usize, port: u32, state: &str) {
    rig.tree.infiniband_port(ADAPTERS[adapter], &format!("mlx5_{adapter}"), port, state);
}

fn machine(config: &str) -> Rig {
    let rig = rig();
    add_hardware(rig.config(config));
    rig
}

fn granted(grant: &ContainerAllocateResponse) -> String {
    assert!(
        grant
            .nodes
            .iter()
            .all(|node| node.permissions == "rwm" && node.host_path == node.container_path)
    );
    Vec::from_iter(grant.nodes.iter().map(|node| &node.host_path["/dev/infiniband/".len()..]))
        .join(" ")
}

#[test]
fn many_pods_share_one_adapter_while_one_of_its_ports_is_active() {
    let rig = machine(&docs::example("rdma", "interface = \"ib0\""));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let expect = |count| eventually_eq(count, || kubelet.seen(SHARED).healthy().len());
    expect(1000);
    for pod in ["a", "b"] {
        assert_eq!(
            granted(&kubelet.admit(pod, SHARED, 1).unwrap().grant),
            "issm0 rdma_cm umad0 uverbs0"
        );
    }
    set_state(&rig, 0, 2, "1: DOWN");
    daemon.await_scans("rdma");
    expect(1000);
    set_state(&rig, 0, 1, "2: INIT");
    expect(0);
    expect_all(
        &text(&rig, &["status"]),
        &["mlx5_0 port 1 waits for a subnet manager", "port 2 is down"],
    );
    set_state(&rig, 0, 1, "4: ACTIVE");
    expect(1000);
    put(&rig.path("sys/module/ib_core/parameters/netns_mode"), "N\n");
    expect(0);
}

#[test]
fn soft_roce_is_found_by_its_interface_and_an_adapter_without_verbs_is_explained() {
    let rig = machine(&format!(
        "[backend.rdma]\n{}",
        entry(SHARED, "rdma", "match.interface = [\"eth0\", \"ib1\"]")
    ));
    std::fs::remove_file(rig.path("sys/class/infiniband_verbs/uverbs1")).unwrap();
    assert_eq!(ids(&rig.devices(), SHARED), ["rdma-mlx5_9"]);
    expect_all(&text(&rig, &["devices"]), &["rdma-0000:81:00.1 it has no uverbs file"]);
}

#[test]
fn imported_pools_may_overlap_and_their_pods_keep_the_other_plugins_ids() {
    let rig = machine("");
    put(
        &rig.path("theirs"),
        r#"{"configList": [
        {"resourceName": "all", "rdmaHcaMax": 3, "selectors": {"vendors": ["15b3"], "linkTypes": ["infiniband"]}},
        {"resourceName": "one", "rdmaHcaMax": 2, "devices": ["ib1", "eth0"]},
        {"resourceName": "none", "rdmaHcaMax": 2, "devices": ["ib7"]}]}"#,
    );
    let config = text(&rig, &["import", "rdma", rig.path("theirs").to_str().unwrap()]);
    rig.config(&config.replacen('\n', &format!("\n{QUICK}\n"), 1));
    let kubelet = rig.kubelet();
    let paths = ["/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs1"];
    kubelet.admit_elsewhere("a", "rdma/all", "0", &paths);
    kubelet.admit_elsewhere("b", "rdma/one", "0", &paths);

    let _daemon = rig.daemon();
    kubelet.expect("rdma/all", "0 bundle-all::0 bundle-all::1");
    kubelet.expect("rdma/one", "0 bundle-one::0");
    kubelet.expect("rdma/none", "");
    let files = |resource| granted(&kubelet.admit("new", resource, 1).unwrap().grant);
    assert_eq!(files("rdma/all"), "issm0 issm1 rdma_cm umad0 umad1 uverbs0 uverbs1");
    assert_eq!(files("rdma/one"), "issm1 rdma_cm umad1 uverbs1");

    set_state(&rig, 1, 1, "1: DOWN");
    kubelet.expect("rdma/one", "0! bundle-one::0!");
    kubelet.end("a");
    kubelet.expect("rdma/all", "bundle-all::0 bundle-all::1 bundle-all::2");
}
