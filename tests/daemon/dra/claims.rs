//! These tests prepare and unprepare claims.

use std::{fs, thread};

use super::*;

const RECORD: &str = "state/default/dra.claims.json";

#[test]
fn a_container_gets_what_the_device_plugin_would_give_it() {
    let rig = rig_with_vfs("env.FIXED = \"a b\"");
    [FIRST, SECOND].iter().for_each(|vf| rig.tree.bind(vf, Some("vfio-pci")));
    let cluster = Cluster::start(rig);
    cluster.kubelet.expect(VFS, BOTH);
    let files = || file_names(&cluster.rig.path("host/var/run/k8s.cni.cncf.io/devinfo/dp"));
    let grant = |ids: &[&str]| {
        let grant = cluster.kubelet.allocate("pod", VFS, ids).unwrap().grant;
        cluster.kubelet.end("pod");
        let mut nodes = Vec::from_iter(grant.nodes.into_iter().map(|node| node.container_path));
        nodes.sort();
        (BTreeMap::from_iter(grant.env), nodes)
    };
    let (both, second, before) = (grant(&[FIRST, SECOND]), grant(&[SECOND]), files());
    assert_eq!((both.0[ADDRESSES].len(), both.1.len(), before.len()), (25, 3, 2));
    assert_eq!(cluster.relay.requests(), [""; 0], "with no [dra] there is no call");

    cluster.rig.config(&config("env.FIXED = \"a b\""));
    cluster.expect(BOTH);
    cluster.allocate("one-request", &[FIRST, SECOND]);
    assert_eq!(cluster.container("one-request", Some("main")), both);
    cluster.registry.unprepare("one-request").unwrap();

    let results = [cluster.result("a", FIRST), cluster.result("b/fallback", SECOND)];
    cluster.api.put_claim("two", json!({ "results": results }));
    assert_eq!(cluster.container("two", None), both);
    assert_eq!(cluster.container("two", Some("b")), second);
    assert_eq!(files(), before);
}

#[test]
fn a_held_device_is_refused_across_a_crash_until_its_claim_is_unprepared() {
    let mut cluster = cluster("");
    let devices = cluster.prepare("old", &[FIRST]).unwrap();
    cluster.api.delete_claim("old");
    cluster.crash();
    // The CDI spec is gone, as it is after a reboot.
    fs::remove_file(cluster.rig.path("cdi").join(&cluster.claim_specs()[0])).ok();
    assert_eq!(cluster.registry.prepare("old"), Ok(devices));
    assert_eq!(cluster.container("old", None).0[ADDRESSES], FIRST);
    expect_refusal(cluster.prepare("new", &[SECOND, FIRST]), "is held by the claim default/old");

    let mut result = cluster.result("main", FIRST);
    result["adminAccess"] = json!(true);
    cluster.api.put_claim("monitor", json!({ "results": [result, result] }));
    let twice = cluster.registry.prepare("monitor").unwrap();
    assert_ne!(twice[0].cdi_devices[0], twice[1].cdi_devices[0]);
    assert_eq!(cluster.container("monitor", None).0[ADDRESSES], FIRST);

    cluster.crash();
    for claim in ["old", "old", "never-seen"] {
        cluster.registry.unprepare(claim).unwrap();
    }
    cluster.registry.prepare("new").unwrap();
    assert_eq!(cluster.claims(), ["monitor prepared", "new prepared"]);
    assert_eq!(cluster.claim_specs().len(), 2);
}

#[test]
fn a_claim_that_is_allocated_again_gets_its_new_device_and_frees_the_old() {
    let cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.allocate("claim", &[SECOND]);
    assert_eq!(cluster.container("claim", None).0[ADDRESSES], SECOND);
    cluster.prepare("next", &[FIRST]).unwrap();
    expect_refusal(cluster.prepare("claim", &[FIRST]), "is held by the claim default/next");
}

#[test]
fn of_claims_that_race_for_a_device_one_gets_it() {
    let cluster = cluster("");
    let names = ["a", "b", "c", "d", "e", "f"];
    names.iter().for_each(|name| cluster.allocate(name, &[FIRST]));
    let registry = &cluster.registry;
    let outcomes = thread::scope(|scope| {
        names
            .map(|name| scope.spawn(move || registry.prepare(name)))
            .map(|call| call.join().unwrap())
    });
    assert_eq!(outcomes.iter().flatten().count(), 1, "{outcomes:?}");
}

#[test]
fn each_refusal_says_why_and_holds_nothing() {
    let cluster = cluster("");
    expect_refusal(cluster.registry.prepare("absent"), "no longer exists");
    let (mut unknown, good) = (cluster.result("main", FIRST), cluster.result("main", FIRST));
    unknown["device"] = json!("nonesuch");
    cluster.api.put_claim("unknown", json!({ "results": [good, unknown] }));
    expect_refusal(cluster.registry.prepare("unknown"), "does not offer 127.0.0.1/sriov/nonesuch");
    cluster.allocate("late", &[FIRST, SECOND]);
    cluster.rig.json(&["cordon", SECOND, "--reason=optics"]);
    expect_refusal(cluster.registry.prepare("late"), "0000:3b:02.1 is unhealthy");

    fs::create_dir_all(cluster.rig.path(RECORD)).unwrap();
    expect_refusal(cluster.prepare("unsaved", &[FIRST]), "cannot write");
    cluster.registry.unprepare("unsaved").unwrap();
    fs::remove_dir(cluster.rig.path(RECORD)).unwrap();
    assert_eq!(cluster.claim_specs(), [""; 0]);
    cluster.prepare("good", &[FIRST]).unwrap();
}

#[test]
fn a_kill_at_any_moment_leaves_no_spec_without_its_record() {
    let mut cluster = cluster("");
    let mut random = fastrand::Rng::with_seed(8);
    cluster.allocate("claim", &[FIRST]);
    for round in 0..12 {
        let (registry, process) = (&cluster.registry, cluster.daemon.process());
        let mark = cluster.rig.path(if round % 2 == 0 { RECORD } else { "cdi" });
        let stamp = || fs::metadata(&mark).and_then(|file| file.modified()).ok();
        thread::scope(|scope| {
            scope.spawn(|| {
                while registry.prepare("claim").and(registry.unprepare("claim")).is_ok() {}
            });
            // This waits until just after one of the daemon's writes.
            for _ in 0..random.usize(1..5) {
                let before = stamp();
                eventually_eq(false, || stamp() == before);
            }
            process.signal(Signal::SIGKILL);
        });
        cluster.daemon.kill();
        let record = fs::read_to_string(cluster.rig.path(RECORD)).unwrap();
        let has_spec = cluster.claim_specs().iter().any(|name| name.ends_with(".json"));
        assert!(!has_spec || record.contains("uid-claim"), "round {round}");
        cluster.revive();
        if round % 3 == 0 {
            assert_eq!(cluster.container("claim", None).0[ADDRESSES], FIRST);
        }
        cluster.registry.unprepare("claim").unwrap();
        assert!(
            cluster.claims().is_empty()
                && !cluster.claim_specs().iter().any(|name| name.ends_with(".json"))
        );
    }
}

#[test]
fn devices_are_reset_once_and_again_if_a_crash_cut_that_short() {
    let rig = rig();
    rig.faulty("libacme.so", &[]);
    let backend =
        "[backend.acme]\nlibrary = \"$RIG/libacme.so\"\nscript = \"$RIG/script\"\ntimeout = \"1h\"";
    rig.config(&format!("{DRA}{backend}\n{}", entry("acme.com/card", "acme", VIA)));
    let mut cluster = Cluster::start(rig);
    cluster.expect("a b");
    let (hang, log) =
        (cluster.rig.path("script/prepare.hang"), cluster.rig.path("script/prepared"));
    let resets = || fs::read_to_string(&log).unwrap_or_default();
    put(&hang, "");
    cluster.allocate("claim", &["a"]);
    thread::scope(|scope| {
        let call = scope.spawn(|| cluster.registry.prepare("claim"));
        eventually_eq(":a;", resets);
        assert_eq!(cluster.claim_specs(), [""; 0]);
        cluster.daemon.process().signal(Signal::SIGKILL);
        assert!(call.join().unwrap().is_err());
    });
    fs::remove_file(hang).unwrap();
    for _ in 0..2 {
        cluster.crash();
        expect_refusal(cluster.prepare("rival", &["a"]), "is held");
        cluster.registry.prepare("claim").unwrap();
        assert_eq!(resets(), ":a;:a;");
    }
}

#[test]
fn a_claim_that_the_kubelet_forgot_is_released_once_the_api_has_too() {
    let cluster = cluster("");
    cluster.prepare("kept", &[FIRST]).unwrap();
    cluster.prepare("orphan", &[SECOND]).unwrap();
    cluster.prepare("refused", &[SECOND]).unwrap_err();
    ["orphan", "refused"].iter().for_each(|claim| cluster.api.delete_claim(claim));
    cluster.rig.config(&format!("dra.release_after = \"1s\"\n{}", config("")));
    eventually_eq(["kept prepared"], || cluster.claims());
    assert_eq!(cluster.claim_specs().len(), 1);

    let mut elsewhere = cluster.result("main", FIRST);
    elsewhere["pool"] = json!("another-node/sriov");
    cluster.api.put_claim("kept", json!({ "results": [elsewhere] }));
    eventually_eq(0, || cluster.claims().len());
}

#[test]
fn a_claims_spec_is_taken_away_while_its_device_is_gone() {
    let cluster = cluster("");
    cluster.prepare("claim", &[SECOND]).unwrap();
    cluster.rig.tree.remove_vf(PF, 1);
    eventually_eq(0, || cluster.claim_specs().len());
    expect_refusal(cluster.registry.prepare("claim"), "is not available");
    cluster.rig.tree.vf(PF, 1, Some("iavf"));
    eventually_eq(1, || cluster.claim_specs().len());
}

/// The record below is a released format, so its text must never change.
#[test]
fn the_first_version_of_the_record_opens_and_a_later_one_is_left_alone() {
    let record = r#"{ "version": 1, "claims": [{
        "uid": "uid-old", "namespace": "default", "name": "old", "driver": "devices.example.com",
        "since": 1790000000, "is_reset": true,
        "devices": [{ "request": "main", "pool": "127.0.0.1/sriov", "backend": "sriov",
            "resource": "example.com/vf", "id": "0000:3b:02.0", "parent": "0000:3b:00.0", "is_admin": false }]
    }] }"#;
    let mut cluster = cluster("");
    put(&cluster.rig.path(RECORD), record);
    cluster.crash();
    assert_eq!(cluster.container("old", Some("main")).0[ADDRESSES], FIRST);
    assert_eq!(cluster.registry.prepare("old").unwrap()[0].name, "0000-3b-02-0-10801b5da0");

    let later = record.replace("\"version\": 1", "\"version\": 2");
    put(&cluster.rig.path(RECORD), &later);
    cluster.crash();
    expect_refusal(cluster.prepare("new", &[SECOND]), "cannot write");
    assert_eq!(fs::read_to_string(cluster.rig.path(RECORD)).unwrap(), later);
}
