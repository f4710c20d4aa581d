//! These tests cover what a container is granted, and the `pack` and `spread` placement policies.

use super::*;

fn path(text: &str) -> AbsolutePath {
    text.parse().unwrap()
}

fn typical(id: &DeviceId) -> Result<Edits, String> {
    Ok(Edits {
        nodes: vec![Node::new(path("/dev/ctl")), Node::new(path(&format!("/dev/{id}")))],
        env: vec![
            Variable::new("IDS", id.as_str(), Merge::Join).unwrap(),
            Variable::new("INFO", format!(r#"{{ "{id}": {{"k": 1}} }}"#), Merge::JsonUnion)
                .unwrap(),
            Variable::new("MODE", "backend", Merge::Set).unwrap(),
        ],
        cdi_names: vec!["other.com/class=all".into()],
        ..Default::default()
    })
}

fn resource(entry: Entry, edits: fn(&DeviceId) -> Result<Edits, String>) -> Resource {
    let mut fixture = Fixture::new(&[entry]);
    fixture.edits = edits;
    let unhealthy = Device { health: Health::Unhealthy("hot".into()), ..device("sick", "x") };
    fixture
        .scan(&[device("a", "x"), device("b", "x"), device("c", "x"), unhealthy])
        .resources
        .remove(0)
}

#[test]
fn edits_merge_in_the_order_of_the_request_and_the_config_wins() {
    let mut entry = Entry { devices_env: Some("GRANTED".into()), ..entry("x", "*", 2) };
    entry.config_edits.env.push(Variable::new("MODE", "config", Merge::Set).unwrap());
    let grant = resource(entry, typical).grant(&slots(&["b::1", "a::0", "b::0"])).unwrap();
    assert_eq!(
        grant.device_files.keys().map(AbsolutePath::as_str).collect::<Vec<_>>(),
        ["/dev/a", "/dev/b", "/dev/ctl"]
    );
    let env: Vec<String> =
        grant.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env, ["GRANTED=b,a", "IDS=b,a", r#"INFO={"a":{"k":1},"b":{"k":1}}"#, "MODE=config"]);
    assert_eq!(Vec::from_iter(grant.cdi_names), ["other.com/class=all"]);
    assert_eq!(grant.cdi_devices, []);
}

#[test]
fn with_cdi_only_the_environment_variables_stay_in_the_reply() {
    let grant = resource(
        Entry { cdi: Cdi { field: true, annotation: None }, ..entry("x", "*", 1) },
        typical,
    )
    .grant(&slots(&["b"]))
    .unwrap();
    assert_eq!((grant.device_files.len(), grant.env["IDS"].as_str()), (0, "b"));
    assert_eq!(grant.cdi_devices, [(None, DeviceId::fit("b"))]);
}

#[test]
fn grant_errors_name_their_cause() {
    let one_path = |id: &DeviceId| {
        let file =
            Node { container_path: path("/dev/modem"), ..Node::new(path(&format!("/dev/{id}"))) };
        Ok(Edits { nodes: vec![file], ..Default::default() })
    };
    for field in [false, true] {
        let cdi = Cdi { field, annotation: None };
        let resource = resource(Entry { cdi, ..entry("x", "*", 1) }, one_path);
        let error = |ids: &[&str]| resource.grant(&slots(ids)).unwrap_err().to_string();
        assert_eq!(error(&["z"]), "\"z\" is not one of its devices");
        assert_eq!(error(&["a", "sick"]), "sick is unhealthy: hot");
        assert_eq!(
            error(&["a", "b"]),
            "/dev/a and /dev/b would both be /dev/modem in the container"
        );
    }
}

#[test]
fn replicas_spread_over_the_least_used_devices() {
    let resource = resource(entry("x", "*", 2), typical);
    let free = slots(&["c::1", "c::0", "b::0", "b::1", "a::1", "sick::0", "sick::1", "unknown"]);
    assert_eq!(resource.prefer(&free, &[], 1), slots(&["b::0"]));
    assert_eq!(resource.prefer(&free, &[], 3), slots(&["b::0", "c::0", "a::1"]));
    assert_eq!(resource.prefer(&free, &slots(&["b::1"]), 2), slots(&["b::1", "c::0"]));
    assert_eq!(resource.prefer(&free, &[], usize::MAX).len(), 5);
}

/// Returns the slots that are chosen when the parents `a`, `b` and `c` have 4, 2 and 3 devices, of
/// which the `busy` ones are not free.
fn place(placement: Option<Placement>, busy: &str, must: &[&str], size: usize) -> String {
    let all = ["a0", "a1", "a2", "a3", "b0", "b1", "c0", "c1", "c2"];
    let devices = all.map(|id| Device { parent: Some(DeviceId::fit(&id[..1])), ..device(id, "x") });
    let resource = Fixture::new(&[Entry { placement, ..entry("x", "*", 1) }])
        .scan(&devices)
        .resources
        .remove(0);
    let free: Vec<&str> = all.into_iter().filter(|id| !busy.contains(id)).collect();
    let chosen = resource.prefer(&slots(&free), &slots(must), size);
    chosen.iter().map(SlotId::as_str).collect::<Vec<_>>().join(" ")
}

#[test]
fn spread_takes_from_different_parents_the_least_used_first() {
    let spread = Some(Placement::Spread);
    assert_eq!(place(None, "", &[], 2), "a0 a1");
    assert_eq!(place(spread, "", &[], 2), "a0 b0");
    assert_eq!(place(spread, "a0 b0", &[], 2), "c0 a1");
    assert_eq!(place(spread, "", &["a3"], 4), "a3 b0 c0 a0");
    assert_eq!(place(spread, "b0 b1 c0 c1 c2", &[], 2), "a0 a1");
}

#[test]
fn pack_takes_the_fewest_parents_and_leaves_the_large_ones_whole() {
    let pack = Some(Placement::Pack);
    assert_eq!(place(pack, "", &[], 2), "b0 b1");
    assert_eq!(place(pack, "", &[], 3), "c0 c1 c2");
    assert_eq!(place(pack, "a0 a1", &[], 1), "a2");
    assert_eq!(place(pack, "", &[], 6), "a0 a1 a2 a3 b0 b1");
    assert_eq!(place(pack, "", &["a3"], 2), "a3 a0");
    assert_eq!(place(pack, "", &[], usize::MAX).split(' ').count(), 9);
}

#[test]
fn pack_fills_a_shared_device_before_it_starts_another() {
    let resource =
        resource(Entry { placement: Some(Placement::Pack), ..entry("x", "*", 2) }, typical);
    let free = slots(&["a::0", "a::1", "b::1", "c::0", "c::1"]);
    assert_eq!(resource.prefer(&free, &[], 1), slots(&["b::1"]));
    assert_eq!(resource.prefer(&free, &[], 2), slots(&["a::0", "a::1"]));
}

#[test]
fn a_resource_can_limit_a_request() {
    let resource = resource(Entry { max_request: Some(1), ..entry("x", "*", 2) }, typical);
    assert!(resource.grant(&slots(&["a::0"])).is_ok());
    let error = resource.grant(&slots(&["a::0", "a::1"]));
    assert_eq!(error, Err(GrantError::TooMany { max: 1, asked: 2 }));
}
