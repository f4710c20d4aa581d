//! These tests check which cards a pod gets.

use devplug_testkit::proto::{ContainerPreferredAllocationRequest, PreferredAllocationRequest};

use super::*;

/// Returns the cards that are chosen for each of these requests in order. The driver hangs
/// meanwhile.
fn place(kind: Gpus, prepare: impl FnOnce(&FakeNvml), sizes: &[usize]) -> Vec<Vec<u32>> {
    let (rig, nvml) = shaped(kind, EVENTS_ONLY);
    prepare(&nvml);
    let (kubelet, _daemon) = serve(&rig, GPUS);
    nvml.set("hang", "");
    sizes.iter().map(|size| cards(&kubelet.admit("pod", GPUS, *size).unwrap().ids)).collect()
}

fn cards(ids: &[String]) -> Vec<u32> {
    let mut cards =
        Vec::from_iter(ids.iter().map(|id| u32::from_str_radix(&id[4..12], 16).unwrap()));
    cards.sort();
    cards
}

#[test]
fn one_gpu_jobs_do_not_break_up_bridged_pairs() {
    let sick = |card: u32| move |nvml: &FakeNvml| nvml.set(&format!("gpu{card}/remap_failed"), 1);
    assert_eq!(place(Gpus::BridgedPairs, sick(3), &[1, 2]), [vec![2], vec![0, 1]]);
    assert_eq!(place(Gpus::BridgedPairs, sick(0), &[2, 1]), [vec![2, 3], vec![1]]);
}

#[test]
fn a_bridge_counts_if_one_card_reports_it_and_not_if_it_is_down() {
    let one_sided = |nvml: &FakeNvml| {
        nvml.set("gpu2/error.nvmlDeviceGetNvLinkState", FakeNvml::UNKNOWN);
        for link in 0..12 {
            nvml.set(&format!("gpu0/nvlink{link}"), "down");
            nvml.set(
                &format!("gpu1/nvlink{link}"),
                ["nonsense", "00000000:A1:00.0", "00000000:FF:00.0"][link % 3],
            );
        }
    };
    assert_eq!(place(Gpus::BridgedPairs, one_sided, &[2]), [[2, 3]]);
}

#[test]
fn the_mesh_prefers_double_links_even_across_sockets() {
    let sizes = [2, 2, 4];
    assert_eq!(place(Gpus::CubeMesh, |_| {}, &sizes), [vec![2, 3], vec![6, 7], vec![0, 1, 4, 5]]);
    assert_eq!(place(Gpus::CubeMesh, |_| {}, &[4, 3]), [vec![0, 1, 2, 3], vec![4, 6, 7]]);
    let holes = |nvml: &FakeNvml| {
        [2, 3, 5, 6, 7].iter().for_each(|n| nvml.set(&format!("gpu{n}/remap_failed"), 1))
    };
    assert_eq!(place(Gpus::CubeMesh, holes, &[2]), [[0, 4]]);
}

#[test]
fn on_nvswitch_pcie_and_numa_decide_and_a_card_with_a_dead_link_goes_to_a_lone_job() {
    let expected = [vec![0], vec![4, 5, 6, 7], vec![2, 3], vec![1]];
    assert_eq!(place(Gpus::Switched8, |_| {}, &[1, 4, 2, 1]), expected);
    let dead_link = |nvml: &FakeNvml| nvml.set("gpu5/nvlink3", "down");
    assert_eq!(place(Gpus::Switched8, dead_link, &[1, 1]), [[5], [4]]);
}

#[test]
fn sixteen_cards_fill_switch_by_switch() {
    let expected = [vec![0], vec![4, 5, 6, 7], Vec::from_iter(8..16), vec![2, 3]];
    assert_eq!(place(Gpus::Switched16, |_| {}, &[1, 4, 8, 2]), expected);
}

#[test]
fn with_no_links_the_numa_node_decides() {
    assert_eq!(place(Gpus::Cloud, |_| {}, &[1, 2]), [vec![0], vec![2, 3]]);
}

#[test]
fn what_must_be_included_draws_its_partner() {
    let (rig, _nvml) = shaped(Gpus::BridgedPairs, "");
    let (kubelet, _daemon) = serve(&rig, GPUS);
    let available = (0..4).map(FakeNvml::uuid).chain(["unknown".to_owned()]).collect();
    let containers = vec![ContainerPreferredAllocationRequest {
        available,
        must_include: vec![FakeNvml::uuid(3)],
        size: 2,
    }];
    let reply = kubelet.call(GPUS, async |plugin| {
        plugin.get_preferred_allocation(PreferredAllocationRequest { containers }).await
    });
    assert_eq!(cards(&reply.unwrap().containers[0].ids), [2, 3]);
}

#[test]
fn replicas_spread_over_cards_or_pack_onto_them_and_a_request_can_be_limited() {
    for (placement, expected) in [("", [0, 1, 2]), ("placement = \"pack\"", [0, 0, 1])] {
        let rest = format!("replicas = 2\nmax_request = 1\n{placement}");
        let (rig, _nvml) = shaped(Gpus::BridgedPairs, &entry(GPUS, "nvidia", &rest));
        let (kubelet, _daemon) = serve(&rig, GPUS);
        assert_eq!(
            [(); 3].map(|()| cards(&kubelet.admit("pod", GPUS, 1).unwrap().ids)[0]),
            expected
        );
        let refusal = kubelet.admit("greedy", GPUS, 2).unwrap_err();
        assert!(
            refusal.message().contains("maximum request size for shared resources is 1"),
            "{refusal}"
        );
    }
}
