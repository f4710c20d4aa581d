//! These tests cover the `near` placement policy.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn name(n: usize) -> String {
    format!("d{n:04}")
}

/// Returns a resource whose devices have these NUMA nodes, and hardware links given as
/// `(from, to, weight)`.
fn near_resource(
    numa_nodes: &[Option<u32>],
    links: &[(usize, usize, u32)],
    replicas: u32,
) -> Resource {
    let mut devices: Vec<Device> = (0..numa_nodes.len()).map(|n| device(&name(n), "x")).collect();
    devices
        .iter_mut()
        .zip(numa_nodes)
        .for_each(|(device, numa_node)| device.locality.numa_node = *numa_node);
    for (from, to, weight) in links.iter().filter(|link| link.0 < numa_nodes.len()) {
        devices[*from].locality.links.insert(DeviceId::fit(&name(*to)), *weight);
    }
    let entry = Entry { placement: Some(Placement::Near), ..entry("x", "*", replicas) };
    Fixture::new(&[entry]).scan(&devices).resources.remove(0)
}

fn place(resource: &Resource, free: &[usize], must: &[usize], size: usize) -> Vec<usize> {
    let ids = |all: &[usize]| Vec::from_iter(all.iter().map(|n| SlotId::from(name(*n).as_str())));
    let chosen = resource.prefer(&ids(free), &ids(must), size);
    let mut chosen: Vec<usize> =
        chosen.iter().map(|id| id.as_str()[1..].parse().unwrap()).collect();
    chosen.sort();
    chosen
}

/// Returns the sum of a set's pair scores, computed directly from the definition.
fn sum(set: &[usize], numa_nodes: &[Option<u32>], links: &[(usize, usize, u32)]) -> u64 {
    let link = |a, b| links.iter().rfind(|l| (l.0, l.1) == (a, b)).map_or(0, |l| u64::from(l.2));
    let pairs = set.iter().flat_map(|a| set.iter().filter(move |b| a < *b).map(move |b| (*a, *b)));
    let level = |a: usize, b: usize| {
        if numa_nodes[a].is_some() && numa_nodes[a] == numa_nodes[b] { 20 } else { 10 }
    };
    pairs.map(|(a, b)| level(a, b) + link(a, b).max(link(b, a))).sum()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(400) })]

    /// A hardware link may be one-sided, unequal or huge, and may lead to the device itself or to
    /// no device. Each device is busy, required or free.
    #[test]
    fn placement_equals_exhaustive_search(
        devices in prop::collection::vec((prop::option::of(0..2u32), 0..8u8), 1..=10),
        links in prop::collection::vec(
            (0..10usize, 0..11usize, prop::sample::select(vec![0, 100, 100, 200, u32::MAX])),
            0..30,
        ),
        size in 0..=10usize,
    ) {
        let numa_nodes = Vec::from_iter(devices.iter().map(|device| device.0));
        let those = |wanted: fn(u8) -> bool| {
            Vec::from_iter((0..devices.len()).filter(|n| wanted(devices[*n].1)))
        };
        let (free, must) = (those(|state| state > 0), those(|state| state == 1));
        let size = size.clamp(must.len(), free.len());
        let split = |mask: usize| free.iter().partition::<Vec<usize>, _>(|n| mask >> **n & 1 == 1);
        let best = (0..1 << devices.len())
            .map(split)
            .filter(|(set, _)| set.len() == size && must.iter().all(|n| set.contains(n)))
            .map(|(set, rest)| {
                (sum(&set, &numa_nodes, &links), sum(&rest, &numa_nodes, &links), std::cmp::Reverse(set))
            })
            .max();
        prop_assert_eq!(place(&near_resource(&numa_nodes, &links, 1), &free, &must, size), best.unwrap().2.0);
    }
}

/// A greedy search would start with a heavily linked pair, but the best set contains no such pair.
#[test]
fn half_of_sixteen_is_exact() {
    let ring = (8..16).flat_map(|a| (a + 1..16).map(move |b| (a, b, 100)));
    let decoys = (0..8).map(|n| (n, n + 8, 500));
    let resource = near_resource(&[None; 16], &Vec::from_iter(ring.chain(decoys)), 1);
    assert_eq!(place(&resource, &Vec::from_iter(0..16), &[], 8), Vec::from_iter(8..16));
}

#[test]
fn large_machines_get_a_whole_and_close_answer() {
    for count in [48, 5000] {
        let numa_nodes = Vec::from_iter((0..count).map(|n| Some(n % 4)));
        let (resource, all) =
            (near_resource(&numa_nodes, &[], 1), Vec::from_iter(0..numa_nodes.len()));
        for (must, size) in [(&[][..], 1), (&[], 12), (&[7], 12), (&[], numa_nodes.len() / 4)] {
            let chosen = place(&resource, &all, must, size);
            assert!(chosen.len() == size && must.iter().all(|n| chosen.contains(n)));
            assert!(chosen.iter().all(|n| numa_nodes[*n] == numa_nodes[chosen[0]]), "{chosen:?}");
        }
    }
}

#[test]
fn unusual_requests_get_the_slots_that_exist() {
    let resource = near_resource(&[None; 3], &[(1, 2, 100)], 1);
    assert_eq!(place(&resource, &[0, 0, 1, 9], &[], 5), [0, 1]);
    assert_eq!(place(&resource, &[0, 1, 2], &[9], 2), [0, 9]);
    assert_eq!(place(&resource, &[0, 1], &[2], 2), [1, 2]);
    assert_eq!(place(&resource, &[0, 1, 2], &[1, 2], 1), [1, 2]);
    assert_eq!(place(&resource, &[], &[], 1), [0; 0]);
}

#[test]
fn replicas_come_from_different_devices_while_there_are_any() {
    let resource = near_resource(&[None; 3], &[(1, 2, 100)], 2);
    let free = Vec::from_iter(resource.slots.ids());
    assert_eq!(resource.prefer(&free, &[], 2), slots(&["d0001::0", "d0002::0"]));
    assert_eq!(resource.prefer(&free, &slots(&["d0002::1"]), 2), slots(&["d0001::0", "d0002::1"]));
    assert_eq!(resource.prefer(&free, &[], 5).len(), 5);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(100) })]

    #[test]
    fn linked_parts_come_from_as_few_parents_as_possible(
        mut free_counts in prop::collection::vec(0..=8usize, 8),
        size in 1..=64usize,
    ) {
        let part = |n: usize| {
            let (mut part, parent) = (device(&name(n), "x"), DeviceId::fit(&format!("card{}", n / 8)));
            part.locality.numa_node = Some(u32::from(n >= 32));
            part.locality.links.insert(parent.clone(), 10_000);
            Device { parent: Some(parent), ..part }
        };
        let entry = Entry { placement: Some(Placement::Near), ..entry("x", "*", 1) };
        let resource = Fixture::new(&[entry]).scan(&Vec::from_iter((0..64).map(part))).resources.remove(0);
        let free = Vec::from_iter((0..64).filter(|n| n % 8 < free_counts[n / 8]));
        let size = size.min(free.len());
        let mut parents = Vec::from_iter(place(&resource, &free, &[], size).iter().map(|n| n / 8));
        prop_assert_eq!(parents.len(), size);
        parents.dedup();
        free_counts.sort_by(|a, b| b.cmp(a));
        let least = (0..=8).find(|count| free_counts[..*count].iter().sum::<usize>() >= size);
        prop_assert_eq!(Some(parents.len()), least);
    }
}
