//! These tests cover how device lists change over time, as devices vanish or move and pods release
//! them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn a_vanished_device_turns_unhealthy_keeps_its_numa_node_and_leaves_later() {
    let mut a = device("a", "x");
    a.locality.numa_node = Some(1);
    let mut fixture = Fixture::new(&[entry("x", "*", 1)]);
    fixture.scan(&[a]);
    let listing = fixture.scan(&[]);
    let gone = Slot {
        health: Health::Unhealthy("it is gone".into()),
        cause: crate::Cause::Device,
        numa_node: Some(1),
        offer: None,
    };
    assert_eq!(listing.resources[0].slots.get(&"a".into()), Some(&gone));
    assert_eq!(listing.expires, Some(fixture.now + FORGET_AFTER));
    fixture.now += FORGET_AFTER;
    assert_eq!(show(&fixture.resolve()), "x:");
}

#[test]
fn a_held_slot_stays_until_it_is_released() {
    let mut fixture = Fixture::new(&[entry("x", "*", 2)]);
    fixture.scan(&[device("a", "x")]);
    fixture.pods_hold(&[held("x", "a::1")]);
    assert_eq!(show(&fixture.scan(&[])), "x: a::0! a::1!");
    fixture.now += FORGET_AFTER * 100;
    assert_eq!(show(&fixture.resolve()), "x: a::1!");
    fixture.pods_hold(&[]);
    assert_eq!(show(&fixture.resolve()), "x:");
}

#[test]
fn the_first_list_has_held_ids_that_no_scan_saw_but_no_foreign_resource_is_served() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("{driver}", "*", 1)]);
    fixture.pods_hold(&[held("x", "an ID of the last plugin"), held("foreign", "z")]);
    assert_eq!(show(&fixture.scan(&[device("a", "x")])), "x: a an ID of the last plugin!");
}

#[test]
fn a_template_keeps_held_devices_only_in_the_names_that_it_served() {
    let mut fixture = Fixture::new(&[entry("{driver}", "*", 1)]);
    fixture.scan(&[device("a", "x")]);
    fixture.pods_hold(&[held("x", "a"), held("foreign", "b")]);
    let listing = fixture.scan(&[device("a", "y"), device("b", "y"), device("c", "y")]);
    assert_eq!(show(&listing), "x: a; y: c");
    assert_eq!(
        listing.left_out[0].reason.as_deref(),
        Some("a pod still holds it as b of a.com/foreign")
    );
}

#[test]
fn a_name_that_leaves_the_config_is_retired_at_once_and_goes_with_its_last_hold() {
    let mut fixture = Fixture::new(&[entry("x", "*", 1), entry("idle", "*", 1)]);
    let devices = [device("a", "x"), device("b", "x")];
    fixture.scan(&devices);
    fixture.pods_hold(&[held("x", "a")]);
    let retired = |name: &str| Entry { state: EntryState::Retired, ..entry(name, "*", 1) };
    fixture.entries = [entry("y", "*", 1), retired("x"), retired("idle")].into();
    fixture.tracker.configure(fixture.entries.clone(), FORGET_AFTER);
    assert_eq!(show(&fixture.resolve()), "x: a b!", "the new name waits for a scan");
    assert_eq!(show(&fixture.scan(&devices)), "x: a b!; y: b");
    fixture.pods_hold(&[]);
    assert_eq!(show(&fixture.resolve()), "y: b");
    assert_eq!(show(&fixture.scan(&devices)), "y: a b");
}

#[test]
fn a_grant_that_overtakes_the_withdrawal_of_a_name_drops_no_healthy_slot() {
    let mut fixture = Fixture::new(&[entry("x", "*", 2)]);
    let served = fixture.scan(&[device("a", "x")]).resources.remove(0);
    fixture.entries = [Entry { state: EntryState::Retired, ..entry("x", "*", 2) }].into();
    fixture.tracker.configure(fixture.entries.clone(), FORGET_AFTER);
    assert_eq!(show(&fixture.resolve()), "");
    fixture.holds.grant(held("x", "a::0"), fixture.now);
    fixture.tracker.record_served(&served, &fixture.holds);
    assert_eq!(show(&fixture.resolve()), "x: a::0 a::1!");
}

#[test]
fn a_device_held_under_a_name_that_went_to_another_backend_is_not_offered() {
    let ceded = Entry { state: EntryState::Ceded, ..entry("x", "*", 1) };
    let mut fixture = Fixture::new(&[entry("y", "*", 1), ceded]);
    fixture.pods_hold(&[held("x", "a")]);
    assert_eq!(show(&fixture.scan(&[device("a", "x"), device("b", "x")])), "y: b");
}

#[test]
fn the_parent_or_child_of_a_held_device_is_not_offered_even_after_that_vanished() {
    let (whole, part) = (
        device("card", "x"),
        Device { parent: Some(DeviceId::fit("card")), ..device("slice", "y") },
    );
    for (first, slot, second, blocked, freed) in [
        (&whole, held("x", "card"), &part, "x: card!; y:", "x:; y: slice"),
        (&part, held("y", "slice"), &whole, "x:; y: slice!", "x: card; y:"),
    ] {
        let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]);
        fixture.pods_hold(&[slot]);
        fixture.scan(std::slice::from_ref(first));
        assert_eq!(show(&fixture.scan(std::slice::from_ref(second))), blocked);
        fixture.pods_hold(&[]);
        fixture.now += FORGET_AFTER;
        assert_eq!(show(&fixture.resolve()), freed);
    }
}

#[test]
fn a_held_device_moves_only_after_its_release() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]);
    fixture.pods_hold(&[held("x", "a")]);
    let moved = [device("a", "y")];
    assert_eq!(show(&fixture.scan(&moved)), "x: a; y:");
    assert!(!fixture.offers.is_stale(&fixture.entries, &fixture.holds));
    fixture.pods_hold(&[]);
    assert!(fixture.offers.is_stale(&fixture.entries, &fixture.holds));
    assert_eq!(show(&fixture.scan(&moved)), "x: a!; y: a");
}

#[test]
fn a_grant_that_races_with_a_move_blocks_the_move() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]);
    fixture.scan(&[device("a", "y")]);
    fixture.holds.grant(held("x", "a"), fixture.now);
    assert_eq!(show(&fixture.resolve()), "x: a!; y: a!");
    assert!(fixture.offers.is_stale(&fixture.entries, &fixture.holds));
}

#[test]
fn a_device_with_two_holds_that_exclude_each_other_can_be_granted_under_neither() {
    for stale in [held("y", "a"), held("x", "a::1")] {
        let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]);
        fixture.pods_hold(&[held("x", "a"), stale]);
        assert!(listed(&fixture.scan(&[device("a", "x")]), true).is_empty());
        fixture.pods_hold(&[held("x", "a")]);
        assert_eq!(listed(&fixture.scan(&[device("a", "x")]), true), [held("x", "a")].into());
    }
}

#[test]
fn a_change_of_replicas_never_shares_what_is_held_exclusively() {
    let list = |replicas: u32, slot: &str| {
        let mut fixture = Fixture::new(&[entry("x", "*", replicas)]);
        fixture.pods_hold(&[held("x", slot)]);
        show(&fixture.scan(&[device("a", "x")]))
    };
    assert_eq!(list(2, "a"), "x: a");
    assert_eq!(list(1, "a::1"), "x: a::1");
    assert_eq!(list(2, "a::5"), "x: a::0 a::1 a::5");
}

#[test]
fn with_no_way_to_see_a_release_a_device_moves_and_its_old_id_stays() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]);
    fixture.holds.grant(held("x", "a"), fixture.now);
    fixture.holds.observe(
        &KubeletRecords { pod_resources_unmounted: true, ..Default::default() },
        fixture.now,
    );
    fixture.scan(&[device("a", "y")]);
    fixture.now += FORGET_AFTER * 100;
    assert_eq!(show(&fixture.resolve()), "x: a!; y: a");
}

#[test]
fn a_list_is_repeated_only_while_the_checkpoint_alone_keeps_a_slot_from_leaving() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1)]);
    let recorded = Some([held("x", "a")].into());
    let records = KubeletRecords { running: Some([].into()), recorded, ..Default::default() };
    fixture.holds.grant(held("x", "a"), fixture.now);
    fixture.now += FORGET_AFTER;
    fixture.holds.observe(&records, fixture.now);
    assert_eq!(fixture.scan(&[device("a", "x")]).resources[0].repeat, None);

    let first = fixture.scan(&[device("a", "y")]);
    assert_eq!(first.expires, Some(fixture.now + FORGET_AFTER));
    assert_eq!(fixture.resolve().resources, first.resources);
    fixture.now += FORGET_AFTER;
    assert!(fixture.resolve().resources[0].repeat > first.resources[0].repeat);
    fixture.pods_hold(&[held("x", "a")]);
    assert_eq!(fixture.resolve().resources[0].repeat, None);
}

#[derive(Debug, Clone)]
enum Step {
    /// A scan finds three devices. Each number is 0 for an absent device, or else the device's
    /// driver.
    Scan([u8; 3]),
    Grant(prop::sample::Index),
    Release(prop::sample::Index),
    Wait(u64),
    /// The next reading of the records also shows a pod that ended long ago, as a stale record
    /// would.
    StaleRecord(prop::sample::Index),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        [0..7u8, 0..7u8, 0..7u8].prop_map(Step::Scan),
        any::<prop::sample::Index>().prop_map(Step::Grant),
        any::<prop::sample::Index>().prop_map(Step::Release),
        (0..40u64).prop_map(Step::Wait),
        any::<prop::sample::Index>().prop_map(Step::StaleRecord),
    ]
}

fn listed(listing: &Listing, only_healthy: bool) -> BTreeSet<HeldSlot> {
    let slots =
        listing.resources.iter().flat_map(|r| r.slots.iter().map(|slot| (r.resource_key(), slot)));
    let slots = slots.filter(|(_, (_, slot))| !only_healthy || slot.health == Health::Healthy);
    slots.map(|(name, (id, _))| (name, id)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_history_drops_a_held_or_healthy_slot_or_grants_a_device_twice(steps in prop::collection::vec(step(), 0..60)) {
        let dra = |name: &str, driver| Entry { via: Via::Dra(name.into()), ..entry("x", driver, 1) };
        let mut fixture = Fixture::new(&[entry("x", "1", 1), entry("x", "2", 2), entry("t-{driver}", "3", 1), dra("p", "4"), dra("q", "5")]);
        let mut last = fixture.scan(&[]);
        let mut pods: Vec<HeldSlot> = Vec::new();
        let mut ended: Vec<HeldSlot> = Vec::new();
        for step in steps {
            let mut stale = None;
            match step {
                Step::Scan(drivers) => {
                    let present = ["a", "b", "c"].into_iter().zip(drivers).filter(|(_, driver)| *driver > 0);
                    fixture.scan(&present.map(|(id, driver)| device(id, &driver.to_string())).collect::<Vec<_>>());
                }
                Step::Grant(index) => {
                    let free: Vec<HeldSlot> = listed(&last, true).into_iter().filter(|slot| !pods.contains(slot)).collect();
                    if !free.is_empty() {
                        let (resource, slot) = index.get(&free).clone();
                        for other in pods.iter().filter(|other| other.1.device() == slot.device()) {
                            prop_assert!(other.0 == resource && other.1.is_replica() && slot.is_replica());
                        }
                        pods.push((resource, slot));
                    }
                }
                Step::Release(index) if !pods.is_empty() => ended.push(pods.remove(index.index(pods.len()))),
                Step::StaleRecord(index) => stale = ended.get(index.index(ended.len().max(1))).cloned(),
                Step::Release(_) => {}
                Step::Wait(seconds) => fixture.now += Duration::from_secs(seconds),
            }
            fixture.pods_hold(&pods.iter().cloned().chain(stale).collect::<Vec<_>>());
            let listing = fixture.resolve();
            let all = listed(&listing, false);
            prop_assert!(pods.iter().all(|held| all.contains(held)));
            prop_assert!(listed(&last, true).is_subset(&all));
            last = listing;
        }
    }
}
