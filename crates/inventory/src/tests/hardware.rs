//! These tests cover holds that are tied to hardware by device files, rather than by one of the
//! backend's IDs.

use super::*;

/// Returns edits in which the letters of a short ID name its device files: `ab` has `/dev/a` and
/// `/dev/b`, under the aliases `node-a` and `node-b`. A number has `/dev/vfio/<number>` with no
/// alias, and any other ID has `/dev/<ID>`.
fn edits(id: &DeviceId) -> Result<Edits, String> {
    let file = |path: String| Node::new(path.parse().unwrap());
    let lettered = |letter: char| Node {
        alias: Some(DeviceId::fit(&format!("node-{letter}"))),
        ..file(format!("/dev/{letter}"))
    };
    let nodes = match id.as_str() {
        id if id.parse::<u32>().is_ok() => {
            ["vfio", id].map(|n| file(format!("/dev/vfio/{n}"))).into()
        }
        id if id.len() <= 2 => id.chars().map(lettered).collect(),
        id => vec![file(format!("/dev/{id}"))],
    };
    Ok(Edits {
        nodes,
        env: vec![Variable::new("IDS", id.as_str(), Merge::Join).unwrap()],
        ..Default::default()
    })
}

fn fixture(replicas: u32) -> Fixture {
    Fixture { edits, ..Fixture::new(&[entry("x", "*", replicas)]) }
}

fn scan(fixture: &mut Fixture, ids: &str) -> Listing {
    fixture.scan(&Vec::from_iter(ids.split(' ').map(|id| device(id, "x"))))
}

/// Returns the list for the devices `ids`, after another plugin granted `observed` to a pod under
/// the ID `id`.
fn list_with_foreign_hold(replicas: u32, ids: &str, id: &str, observed: ObservedGrant) -> String {
    let mut fixture = fixture(replicas);
    fixture.pods_hold(&[held("foreign", id)]);
    scan(&mut fixture, "unrelated");
    fixture.tracker = DeviceListTracker::new(fixture.entries.clone(), FORGET_AFTER);
    fixture.tracker.record_observed_grant(held("foreign", id), observed, &fixture.offers);
    show(&scan(&mut fixture, ids))
}

fn paths(paths: &[&str]) -> ObservedGrant {
    ObservedGrant { paths: paths.iter().map(ToString::to_string).collect(), ..Default::default() }
}

#[test]
fn a_hold_under_another_name_blocks_by_a_device_file_that_only_one_device_has() {
    assert_eq!(list_with_foreign_hold(1, "a b", "z", paths(&["/dev/a"])), "x: b");
    assert_eq!(
        list_with_foreign_hold(1, "1 2", "z", paths(&["/dev/vfio/vfio", "/dev/vfio/2"])),
        "x: 1"
    );
    assert_eq!(
        list_with_foreign_hold(1, "1", "z", paths(&["/dev/vfio/vfio", "/dev/vfio/2"])),
        "x: 1"
    );
    assert_eq!(list_with_foreign_hold(1, "fuse", "z", paths(&["/dev/fuse"])), "x: fuse");
    assert_eq!(list_with_foreign_hold(2, "a", "z", paths(&["/dev/a"])), "x: a::0 a::1");
}

#[test]
fn a_short_id_blocks_only_if_the_reply_agrees_and_a_long_one_always() {
    let env =
        |name: &str| ObservedGrant { env: [(name.into(), "0,1".into())].into(), ..paths(&[]) };
    assert_eq!(list_with_foreign_hold(1, "1 2", "1", paths(&["/dev/other1"])), "x: 1 2");
    assert_eq!(list_with_foreign_hold(1, "1 2", "1", env("OTHER")), "x: 1 2");
    assert_eq!(list_with_foreign_hold(1, "1 2", "1", env("IDS")), "x: 2");
    assert_eq!(list_with_foreign_hold(1, "kvm", "kvm", paths(&["/dev/kvm"])), "x:");
    assert_eq!(
        list_with_foreign_hold(2, "kvm", "kvm::1", paths(&["/dev/kvm"])),
        "x: kvm::0 kvm::1"
    );
    assert_eq!(list_with_foreign_hold(1, "0000:3b:02.0", "0000:3b:02.0", paths(&[])), "x:");
}

#[test]
fn what_another_instance_serves_blocks_nothing() {
    let mut fixture = fixture(1);
    fixture.pods_hold(&[held("foreign", "0000:3b:02.0")]);
    fixture.holds.set_other_instances(["a.com/foreign".parse().unwrap()].into());
    assert_eq!(show(&scan(&mut fixture, "0000:3b:02.0")), "x: 0000:3b:02.0");
}

#[test]
fn ids_that_merge_keep_only_their_own_device_files_and_the_new_one_waits_for_all_of_them() {
    let mut fixture = fixture(1);
    let before = scan(&mut fixture, "a b");
    fixture.pods_hold(&[held("x", "a"), held("x", "b")]);
    fixture.tracker.record_served(&before.resources[0], &fixture.holds);
    let after = scan(&mut fixture, "ab");
    assert_eq!(show(&after), "x: a b");
    let grant = after.resources[0].grant(&slots(&["b"])).unwrap();
    assert_eq!(Vec::from_iter(grant.device_files.keys().map(AbsolutePath::as_str)), ["/dev/b"]);
    fixture.pods_hold(&[held("x", "b")]);
    assert_eq!(show(&fixture.resolve()), "x: a! b");
    fixture.pods_hold(&[]);
    assert_eq!(show(&fixture.resolve()), "x: a! ab b!");
}

#[test]
fn an_id_that_splits_keeps_all_its_device_files_and_is_unhealthy_without_one() {
    let mut fixture = fixture(1);
    let before = scan(&mut fixture, "ab");
    fixture.pods_hold(&[held("x", "ab")]);
    fixture.tracker.record_served(&before.resources[0], &fixture.holds);
    let after = scan(&mut fixture, "a b c");
    assert_eq!(show(&after), "x: ab c");
    assert_eq!(after.resources[0].grant(&slots(&["ab"])).unwrap().device_files.len(), 2);
    assert_eq!(show(&scan(&mut fixture, "a c")), "x: ab! c");
}

#[test]
fn two_old_ids_that_cannot_be_told_apart_are_granted_to_nobody_else() {
    let mut fixture = fixture(1);
    fixture.pods_hold(&[held("x", "old1"), held("x", "old2")]);
    scan(&mut fixture, "unrelated");
    let file = |name: &str| TrackedDeviceFile { link: Some(DeviceId::fit(name)), path: None };
    for id in ["old1", "old2"] {
        let tracked_files = vec![file("node-a"), file("node-b")];
        fixture.tracker.record_observed_grant(
            held("x", id),
            ObservedGrant { tracked_files, ..paths(&[]) },
            &fixture.offers,
        );
    }
    assert_eq!(show(&scan(&mut fixture, "a b unrelated")), "x: old1! old2! unrelated");
}

#[test]
fn a_list_is_repeated_while_the_checkpoint_alone_names_a_hold_under_another_name() {
    let (mut fixture, hold) = (fixture(1), held("foreign", "0000:3b:02.0"));
    let records = KubeletRecords {
        running: Some([].into()),
        recorded: Some([hold.clone()].into()),
        ..Default::default()
    };
    fixture.holds.grant(hold, fixture.now);
    fixture.now += FORGET_AFTER;
    fixture.holds.observe(&records, fixture.now);
    assert_eq!(scan(&mut fixture, "a").resources[0].repeat, None);
    let listing = scan(&mut fixture, "a 0000:3b:02.0");
    assert_eq!((show(&listing).as_str(), listing.resources[0].repeat.is_some()), ("x: a", true));
}

#[test]
fn a_device_file_common_to_a_resource_does_not_block_even_its_only_device() {
    let nodes = vec![Node::new("/dev/uverbs0".parse().unwrap())];
    let entry = Entry { config_edits: Edits { nodes, ..Default::default() }, ..entry("x", "*", 1) };
    let (mut fixture, hold) = (Fixture { edits, ..Fixture::new(&[entry]) }, held("foreign", "z"));
    fixture.pods_hold(std::slice::from_ref(&hold));
    fixture.tracker.record_observed_grant(hold, paths(&["/dev/uverbs0"]), &fixture.offers);
    assert_eq!(show(&scan(&mut fixture, "gpu0")), "x: gpu0");
}

#[test]
fn a_reply_for_several_devices_holds_only_the_one_that_its_id_still_names() {
    let both = |has_other_devices| ObservedGrant {
        has_other_devices,
        ..paths(&["/dev/vfio/1", "/dev/vfio/2"])
    };
    assert_eq!(list_with_foreign_hold(1, "1 2 3", "1", both(true)), "x: 2 3");
    assert_eq!(list_with_foreign_hold(1, "1 2 3", "1", both(false)), "x: 3");
    assert_eq!(list_with_foreign_hold(1, "1 2 3", "z", both(true)), "x: 3");
}

#[test]
fn a_held_id_that_has_passed_to_another_device_still_leads_to_the_pods_device() {
    let (mut fixture, hold) = (fixture(1), held("x", "a"));
    fixture.pods_hold(std::slice::from_ref(&hold));
    scan(&mut fixture, "a b c");
    let tracked_files = vec![TrackedDeviceFile {
        link: Some(DeviceId::fit("node-a")),
        path: Some("/dev/b".into()),
    }];
    fixture.tracker = DeviceListTracker::new(fixture.entries.clone(), FORGET_AFTER);
    fixture.tracker.record_observed_grant(
        hold,
        ObservedGrant { tracked_files, ..paths(&[]) },
        &fixture.offers,
    );
    let listing = fixture.resolve();
    assert_eq!(show(&listing), "x: a c");
    let files = listing.resources[0].offers().flat_map(|offer| offer.device_files());
    let links = files.map(|file| format!("{} {}", file.alias.as_ref().unwrap(), file.host_path));
    assert_eq!(Vec::from_iter(links), ["node-a /dev/b", "node-c /dev/c"]);
    fixture.pods_hold(&[]);
    assert_eq!(show(&fixture.resolve()), "x: a b c");
}
