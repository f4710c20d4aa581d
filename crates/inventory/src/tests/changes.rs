//! These tests compare scans of changes with scans of all devices.

use std::collections::BTreeSet;

use devplug_health::HealthDamper;

use super::*;

const DAMPING: Duration = Duration::from_secs(20);

/// Device `dN` is in position N of a scan, if it is there.
type Machine = [Option<Device>; 12];

fn random_device(rng: &mut fastrand::Rng, number: usize) -> Device {
    let mut device = device(&format!("d{number}"), ["x", "x", "y", "z", "none"][rng.usize(..5)]);
    device.parent =
        (!number.is_multiple_of(4)).then(|| DeviceId::fit(&format!("d{}", number / 4 * 4)));
    device.locality.numa_node = Some(rng.u32(..2));
    match rng.u8(..14) {
        0 => device.health = Health::Unhealthy("hot".into()),
        1 => device.withheld = Some("busy".into()),
        2 | 3 => device.find("link", Effect::Unhealthy, "down"),
        4 => device.find("group", Effect::Shares(rng.u8(..2).to_string()), "it shares a group"),
        _ => {}
    }
    device
}

fn edits(id: &DeviceId) -> Result<Edits, String> {
    let own = Node { alias: Some(id.clone()), ..Node::new(format!("/dev/{id}").parse().unwrap()) };
    Ok(Edits { nodes: vec![Node::new("/dev/ctl0".parse().unwrap()), own], ..Default::default() })
}

/// Returns all that a front end or a report can see, with each rank replaced by its position.
fn state(fixture: &Fixture, listing: &Listing) -> String {
    let Offers { unoffered, served, .. } = &fixture.offers;
    let ranks =
        fixture.offers.offered().map(|one| one.rank).chain(unoffered.iter().map(|one| one.rank));
    let ranks = BTreeSet::from_iter(ranks);
    let position = |rank: usize| ranks.range(..rank).count();
    let offer = |one: &Arc<Offer>| Offer { rank: position(one.rank), ..Offer::clone(one) };
    let other = |one: &Unoffered| Unoffered { rank: position(one.rank), ..one.clone() };
    let resources = listing.resources.iter().map(|resource| {
        let slots = resource.slots.iter().map(|(id, slot)| {
            (id, Slot { offer: None, ..slot.clone() }, slot.offer.as_ref().map(offer))
        });
        (&resource.name, resource.slots.len(), Vec::from_iter(slots))
    });
    let scan = (
        Vec::from_iter(fixture.offers.offered().map(offer)),
        Vec::from_iter(unoffered.iter().map(|one| other(one))),
        (served, fixture.offers.are_healthy(), &fixture.offers.moves),
    );
    let left_out = Vec::from_iter(listing.left_out.iter().map(other));
    format!("{scan:?} {:?} {left_out:?} {:?}", Vec::from_iter(resources), listing.expires)
}

/// Reports the `changed` devices as a backend should. Returns `None` if that is not enough.
fn scan_changes(
    (fixture, damper): &mut (Fixture, HealthDamper),
    machine: &Machine,
    mut changed: BTreeSet<DeviceId>,
) -> Option<Listing> {
    let all = Vec::from_iter(machine.iter().flatten());
    let new = all.windows(2).filter(|pair| !fixture.offers.contains(&pair[1].id));
    changed.extend(new.map(|pair| pair[0].id.clone()).chain(damper.unsteady().to_vec()));
    let mut devices =
        Vec::from_iter(all.into_iter().filter(|one| changed.remove(&one.id)).cloned());
    let (removed, Fixture { entries, holds, offers, now, .. }) =
        (Vec::from_iter(changed), &*fixture);
    damper.apply(&mut devices, Some(&removed), DAMPING, *now);
    let assignment =
        DeviceAssignment::of_changes(entries, devices, holds, &offers.served, (offers, &removed))?;
    fixture.offers = fixture.complete(assignment);
    Some(fixture.resolve())
}

fn scan_all((fixture, damper): &mut (Fixture, HealthDamper), machine: &Machine) -> Listing {
    let mut devices = Vec::from_iter(machine.iter().flatten().cloned());
    damper.apply(&mut devices, None, DAMPING, fixture.now);
    // This makes the tracker reuse nothing.
    fixture.tracker.configure(fixture.entries.clone(), FORGET_AFTER);
    fixture.scan(&devices)
}

#[test]
fn scans_of_changes_give_the_same_offers_and_lists_as_scans_of_all() {
    let entries = [entry("x", "x", 1), entry("y", "y", 2), entry("x", "z", 1)];
    let (start, mut accepted) = (Instant::now(), 0);
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let new =
            || (Fixture { edits, now: start, ..Fixture::new(&entries) }, HealthDamper::default());
        let (mut machine, mut pods) = (Machine::default(), BTreeSet::new());
        let [mut quick, mut thorough] = [new(), new()];
        for step in 0..60 {
            let (mut changed, holds) = (BTreeSet::new(), quick.0.holds.clone());
            for _ in 0..rng.usize(..3) {
                let number = rng.usize(..machine.len());
                machine[number] = (rng.u8(..4) > 0).then(|| random_device(&mut rng, number));
                changed.insert(DeviceId::fit(&format!("d{number}")));
            }
            match (rng.u8(..8), rng.usize(..machine.len())) {
                (0, number) => _ = pods.insert(held("x", &format!("d{number}"))),
                (1, number) => _ = pods.insert(held("y", &format!("d{number}::1"))),
                (2 | 3, _) => _ = pods.pop_first(),
                _ => {}
            }
            let now = quick.0.now + Duration::from_secs(rng.u64(..15));
            for (fixture, _) in [&mut quick, &mut thorough] {
                fixture.now = now;
                fixture.pods_hold(&Vec::from_iter(pods.clone()));
            }
            changed.extend(quick.0.offers.affected_by(&holds, &quick.0.holds));
            let listing = scan_changes(&mut quick, &machine, changed).inspect(|_| accepted += 1);
            let listing = listing.unwrap_or_else(|| scan_all(&mut quick, &machine));
            let expected = scan_all(&mut thorough, &machine);
            assert_eq!(
                state(&quick.0, &listing),
                state(&thorough.0, &expected),
                "seed {seed}, step {step}"
            );
        }
    }
    assert!((950..1200).contains(&accepted), "{accepted}");
}

#[test]
fn a_change_leaves_the_other_offers_and_lists_untouched() {
    let mut machine = Machine::default();
    for (number, driver) in ["x", "x", "y"].into_iter().enumerate() {
        machine[number] = Some(device(&format!("d{number}"), driver));
    }
    let mut node =
        (Fixture::new(&[entry("x", "x", 1), entry("y", "y", 1)]), HealthDamper::default());
    node.0.pods_hold(&[held("y", "d2")]);
    let (before, offers) = (scan_all(&mut node, &machine), node.0.offers.clone());
    machine[0].as_mut().unwrap().health = Health::Unhealthy("hot".into());
    let after = scan_changes(&mut node, &machine, [DeviceId::fit("d0")].into()).unwrap();
    assert_eq!(show(&after), "x: d0! d1; y: d2");
    let kept = offers.offered().zip(node.0.offers.offered()).map(|(a, b)| Arc::ptr_eq(a, b));
    assert_eq!(Vec::from_iter(kept), [false, true, true]);
    assert!(after.resources[1].slots.is_clone_of(&before.resources[1].slots));
}

#[test]
fn changes_that_name_a_device_twice_or_leave_its_place_open_are_refused() {
    let mut fixture = Fixture::new(&[entry("x", "x", 1)]);
    fixture.scan(&[device("a", "x"), device("b", "x")]);
    for (ids, removed, is_accepted) in [
        ("a c b", "", true),
        ("a a", "", false),
        ("a", "a", false),
        ("c", "", false),
        ("b a", "", false),
    ] {
        let devices = ids.split(' ').map(|id| device(id, "x")).collect();
        let removed = Vec::from_iter(removed.split_whitespace().map(DeviceId::fit));
        let Fixture { entries, holds, offers, .. } = &fixture;
        let assignment = DeviceAssignment::of_changes(
            entries,
            devices,
            holds,
            &offers.served,
            (offers, &removed),
        );
        assert_eq!(assignment.is_some(), is_accepted, "{ids}");
    }
}
