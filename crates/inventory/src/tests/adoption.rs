//! These tests cover the slots that another plugin granted under IDs of its own.

use super::*;

const LONG: &str = "0000:3b:00.0";

/// Gives the device `a1` the files `/dev/1` and `/dev/control`, and lists it in a variable.
fn edits(id: &DeviceId) -> Result<Edits, String> {
    let file = |name: &str| Node::new(format!("/dev/{name}").parse().unwrap());
    Ok(Edits {
        nodes: vec![file(&id.as_str()[1..]), file("control")],
        env: vec![Variable::new("IDS", id.as_str(), Merge::Join).unwrap()],
        ..Default::default()
    })
}

fn granted(names: &str) -> ObservedGrant {
    let paths = names.split_whitespace().map(|name| format!("/dev/{name}")).collect();
    ObservedGrant { paths, ..Default::default() }
}

fn fixture(replicas: u32, holds: &[(&str, ObservedGrant)]) -> Fixture {
    let mut fixture = Fixture { edits, ..Fixture::new(&[entry("x", "*", replicas)]) };
    fixture.pods_hold(&Vec::from_iter(holds.iter().map(|(id, _)| held("x", id))));
    for (id, observed) in holds {
        fixture.tracker.record_observed_grant(held("x", id), observed.clone(), &fixture.offers);
    }
    fixture
}

fn scan(fixture: &mut Fixture, ids: &str) -> Listing {
    let listing = fixture.scan(&Vec::from_iter(ids.split(' ').map(|id| device(id, "x"))));
    fixture.tracker.record_served(&listing.resources[0], &fixture.holds);
    listing
}

#[test]
fn an_adopted_id_takes_the_place_of_its_device_until_its_pod_lets_go() {
    let mut fixture = fixture(1, &[("7", granted("control 2"))]);
    for _ in 0..2 {
        assert_eq!(show(&scan(&mut fixture, "a1 a2")), "x: 7 a1");
    }
    fixture.pods_hold(&[]);
    assert_eq!(show(&fixture.resolve()), "x: 7! a1 a2");
}

#[test]
fn an_adopted_id_follows_its_devices_health_and_never_passes_to_another() {
    let mut fixture = fixture(1, &[("7", granted("2"))]);
    let broken = Device { health: Health::Unhealthy("hot".into()), ..device("a2", "x") };
    assert_eq!(show(&fixture.scan(&[broken])), "x: 7!");
    assert_eq!(show(&scan(&mut fixture, "b2")), "x: 7!");
    assert_eq!(show(&scan(&mut fixture, "a2")), "x: 7");
}

#[test]
fn each_adopted_id_takes_one_replica() {
    let holds = ["p", "q", "r"].map(|id| (id, granted("1")));
    assert_eq!(show(&scan(&mut fixture(3, &holds[..2]), "a1")), "x: a1::0 p q");
    assert_eq!(show(&scan(&mut fixture(2, &holds), "a1")), "x: p q r!");
    assert_eq!(show(&scan(&mut fixture(2, &[("p", granted(""))]), "a1")), "x: a1::0 p");
}

#[test]
fn the_ids_of_one_reply_stand_for_different_devices() {
    let holds = [("p", granted("1 2 3")), ("q", granted("1 2 3")), ("r", granted("1"))];
    let resource = scan(&mut fixture(1, &holds), "a1 a2 a3").resources.remove(0);
    let devices =
        ["p", "q", "r"].map(|id| resource.grant(&slots(&[id])).unwrap().env["IDS"].clone());
    assert_eq!(devices, ["a2", "a3", "a1"]);

    let holds = [("p", granted("1 2")), ("q", granted("1 2")), ("r", granted("2"))];
    assert_eq!(show(&scan(&mut fixture(2, &holds), "a1 a2")), "x: a1::0 p q r");
}

#[test]
fn an_id_is_not_adopted_on_weak_evidence() {
    let list = |id: &str, observed| show(&scan(&mut fixture(1, &[(id, observed)]), "a1 a2"));
    let naming =
        |ids: &str| ObservedGrant { env: [("IDS".into(), ids.into())].into(), ..granted("1") };
    assert_eq!(list("7", granted("control")), "x: 7! a1 a2");
    assert_eq!(list("7", naming("b1")), "x: 7! a2");
    assert_eq!(list("7", naming("b1,a1")), "x: 7 a2");
    assert_eq!(list(LONG, granted("1")), format!("x: {LONG}! a2"));
}
