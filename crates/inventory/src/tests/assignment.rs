//! These tests cover which entry takes a device, and why a device is left out.

use super::*;

#[test]
fn a_device_goes_to_the_first_entry_that_takes_it() {
    let excluding = Entry { exclude: selector("igb2"), ..entry("x", "igb*", 1) };
    let mut fixture = Fixture::new(&[excluding, entry("y", "i*", 1), entry("empty", "none", 1)]);
    let devices = [
        device("a", "igb1"),
        device("b", "igb2"),
        device("c", "mlx"),
        Device::new(DeviceId::fit("d")),
    ];
    assert_eq!(show(&fixture.scan(&devices)), "empty:; x: a; y: b");
    let unoffered =
        fixture.offers.unoffered.iter().map(|u| (u.device.id.as_str(), u.reason.is_some()));
    assert_eq!(unoffered.collect::<Vec<_>>(), [("c", false), ("d", false)]);
}

#[test]
fn all_keys_of_a_table_must_match_and_any_table_is_enough() {
    let is = |attribute: &str, values: &[&str]| Condition {
        attribute: attribute.into(),
        patterns: values.iter().map(|value| Pattern::equal((*value).into())).collect(),
    };
    let selector = Selector(vec![
        vec![is("driver", &["x", "y"]), is("port", &["1"])],
        vec![is("driver", &["z"])],
    ]);
    let selects = |driver: &str, port: Option<&str>| {
        let mut device = device("a", driver);
        device.set_known("port", port);
        let entry = Entry { matches: Some(selector.clone()), ..entry("x", "*", 1) };
        show(&Fixture::new(&[entry]).scan(&[device])) == "x: a"
    };
    assert!(selects("y", Some("1")) && selects("z", None));
    assert!(!selects("y", Some("2")) && !selects("y", None) && !selects("w", Some("1")));
}

#[test]
fn entries_share_a_name_each_with_its_own_replicas() {
    let mut fixture = Fixture::new(&[entry("x", "big", 3), entry("x", "*", 1)]);
    assert_eq!(
        show(&fixture.scan(&[device("a", "big"), device("b", "small")])),
        "x: a::0 a::1 a::2 b"
    );
}

#[test]
fn a_name_with_an_attribute_exists_while_it_has_a_device() {
    let mut fixture = Fixture::new(&[entry("vf-{driver}", "*", 1)]);
    assert_eq!(show(&fixture.scan(&[])), "");
    assert_eq!(show(&fixture.scan(&[device("a", "x"), device("b", "y")])), "vf-x: a; vf-y: b");
    assert_eq!(show(&fixture.scan(&[device("a", "x")])), "vf-x: a; vf-y: b!");
    fixture.now += FORGET_AFTER;
    assert_eq!(show(&fixture.resolve()), "vf-x: a");
}

#[test]
fn withheld_devices_and_duplicates_hurt_only_themselves() {
    let busy = Device { withheld: Some("busy".into()), ..device("b", "x") };
    let mut fixture = Fixture::new(&[entry("x", "*", 1)]);
    assert_eq!(
        show(&fixture.scan(&[device("a", "x"), busy, device("c", "x"), device("c", "y")])),
        "x: a"
    );
    let reasons: Vec<_> =
        fixture.offers.unoffered.iter().map(|u| u.reason.as_deref().unwrap()).collect();
    assert_eq!(reasons[..2], ["busy", "the backend gave another device the same ID"]);
}

#[test]
fn a_device_whose_edits_would_fail_a_pod_is_unhealthy() {
    let mut fixture = Fixture::new(&[entry("x", "*", 1)]);
    fixture.edits = |id| match id.as_str() {
        "refused" => Err("no".into()),
        "json" => Ok(Edits {
            env: vec![Variable::new("A", "[]", Merge::JsonUnion).unwrap()],
            ..Default::default()
        }),
        _ => Ok(Edits::default()),
    };
    let devices = ["good", "json", "refused"].map(|id| device(id, "x"));
    assert_eq!(show(&fixture.scan(&devices)), "x: good json! refused!");
}

#[test]
fn resources_past_the_limit_are_not_made() {
    let devices: Vec<Device> =
        (0..=MAX_RESOURCES).map(|n| device(&n.to_string(), &n.to_string())).collect();
    let mut fixture = Fixture::new(&[entry("{driver}", "*", 1)]);
    assert_eq!(fixture.scan(&devices).resources.len(), MAX_RESOURCES);
    assert!(fixture.offers.unoffered[0].reason.as_ref().unwrap().contains("256 resources"));
}

#[test]
fn devices_past_the_list_limit_are_left_out_whole_and_newcomers_first() {
    let devices: Vec<Device> = (0..1000).map(|n| device(&format!("{n:057}"), "x")).collect();
    let mut fixture = Fixture::new(&[entry("x", "*", 10_000)]);
    fixture.scan(&devices[996..]);
    let listing = fixture.scan(&devices);
    let listed: Vec<&DeviceId> =
        listing.resources[0].offers().map(|offer| &offer.device.id).collect();
    assert_eq!(listed, devices[996..].iter().map(|device| &device.id).collect::<Vec<_>>());
    assert_eq!(listing.resources[0].slots.len(), 40_000);
    assert_eq!(listing.resources[0].slots.ids().map(|id| id.as_str().len()).max(), Some(63));
    assert_eq!(listing.left_out.len(), 996);
    assert!(listing.left_out[0].reason.as_ref().unwrap().contains("4 MiB"));
}

#[test]
fn a_finding_counts_unless_the_devices_entry_ignores_its_check() {
    let ignoring = Entry { ignore: vec!["link".into(), "route".into()], ..entry("lax", "l", 1) };
    let devices = [("a", "s"), ("b", "s"), ("c", "l"), ("d", "l")].map(|(id, driver)| {
        let mut device = device(id, driver);
        match id {
            "a" | "c" => device.find("link", Effect::Unhealthy, "it is down"),
            _ => device.find("route", Effect::Withheld, "the node uses it"),
        }
        device
    });
    let mut fixture = Fixture::new(&[ignoring, entry("strict", "s", 1)]);
    assert_eq!(show(&fixture.scan(&devices)), "lax: c d; strict: a!");
    let reason = fixture.offers.unoffered[0].reason.as_deref();
    assert_eq!(reason, Some("the node uses it (`ignore = [\"route\"]` offers it)"));
}

#[test]
fn of_devices_that_share_hardware_only_a_lone_or_held_one_is_offered() {
    let pair = |second: &str| {
        [device("a", "x"), device("b", second)].map(|mut device| {
            device.find("group", Effect::Shares("7".into()), "it shares group 7");
            device
        })
    };
    let reason = |fixture: &Fixture| fixture.offers.unoffered[0].reason.clone().unwrap();
    let mut fixture = Fixture::new(&[entry("x", "x", 1)]);
    assert_eq!(show(&fixture.scan(&pair("x"))), "x:");
    assert!(reason(&fixture).starts_with("it shares group 7 with b, which is on offer too"));
    assert_eq!(show(&fixture.scan(&pair("unwanted"))), "x: a");
    fixture.pods_hold(&[held("x", "a")]);
    assert_eq!(show(&fixture.scan(&pair("x"))), "x: a");
    assert!(reason(&fixture).starts_with("it shares group 7 with a, which a pod holds"));
}

#[test]
fn devices_past_the_nodes_limit_are_left_out_whole_and_smaller_ones_still_fit() {
    let entries = [entry("big", "big", 10_000), entry("small", "small", 1)];
    let mut fixture = Fixture::new(&entries);
    fixture.tracker.set_slots_elsewhere(MAX_NODE_SLOTS - 15_000);
    let listing = fixture.scan(&[device("a", "big"), device("b", "big"), device("c", "small")]);
    assert_eq!(Vec::from_iter(listing.resources.iter().map(|one| one.slots.len())), [10_000, 1]);
    assert_eq!(listing.resources[0].slots.ranges().count(), 1);
    assert!(listing.left_out[0].reason.as_ref().unwrap().contains("500000 devices at most"));
}
