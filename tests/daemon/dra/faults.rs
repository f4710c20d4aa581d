//! These tests cover claims while a backend or the disk fails.

use super::*;

#[test]
fn a_claim_is_unprepared_after_a_restart_with_every_backend_down() {
    let mut cluster = cluster("");
    cluster.prepare("claim", &[FIRST]).unwrap();
    cluster.daemon.kill();
    cluster.rig.config(&config("").replace(QUICK, &format!("{QUICK}\nwait_for = \"$RIG/ready\"")));
    cluster.revive();
    cluster.registry.unprepare("claim").unwrap();
    assert_eq!((cluster.claims().len(), cluster.claim_specs().len()), (0, 0));
    assert_eq!(cluster.rig.run(&["probe", "ready", "--timeout=200ms"]).status, 1);
    put(&cluster.rig.path("ready"), "");
    cluster.expect(BOTH);
    cluster.prepare("next", &[FIRST]).unwrap();
}

#[test]
fn a_daemon_with_every_backend_down_gives_way_to_an_older_one_that_recovers() {
    let rig = rig_with_vfs("");
    let waiting = |file: &str| config("").replace(QUICK, &format!("wait_for = \"$RIG/{file}\""));
    rig.config(&waiting("ready"));
    let mut cluster = Cluster::start(rig);
    cluster.daemon.expect_count("the backend is waiting", 1);
    cluster.daemon.kill();
    let flag = cluster.rig.other_config("never.toml", &waiting("never"));
    let newer = cluster.rig.daemon_with(&[&flag, "--pod-uid=newer"]);
    newer.expect_count("registered with the kubelet", 1);
    put(
        &cluster.rig.path(
            "kubelet/device-plugins/devplugd/default/handover.d/00000000000000000001-older.rank",
        ),
        "",
    );
    put(&cluster.rig.path("ready"), "");
    cluster.daemon = cluster.rig.daemon_with(&["--pod-uid=older"]);
    cluster.expect(BOTH);
    newer.expect_log("standing by", "reason", "");
}

#[test]
fn a_claim_is_unprepared_whatever_is_wrong_with_the_disk_and_does_not_come_back() {
    for faults in [
        &[("full", "")][..],
        &[("read-only", "state"), ("read-only", "cdi")],
        &[("hung", "state"), ("hung", "cdi")],
    ] {
        let rig = rig_with_vfs("");
        rig.config(&config("")).faults(&[]);
        let mut cluster = Cluster::start(rig);
        cluster.expect(BOTH);
        cluster.prepare("claim", &[FIRST]).unwrap();
        cluster.rig.faults(faults);
        cluster.registry.unprepare("claim").unwrap();
        assert_eq!(cluster.claims(), [""; 0]);
        cluster.daemon.kill();
        cluster.rig.faults(&[]);
        cluster.revive();
        assert_eq!(cluster.claims(), [""; 0]);
        cluster.prepare("next", &[FIRST]).unwrap();
    }
}

#[test]
fn a_reset_that_fails_lets_the_claims_other_resets_finish() {
    let rig = rig();
    rig.faulty("libacme.so", &[]);
    let backend = |name: &str| {
        put(&rig.path(name).join("no_b"), "");
        let entry = entry(&format!("a.com/{name}"), name, VIA);
        format!(
            "[backend.{name}]\nlibrary = \"$RIG/libacme.so\"\nscript = \"$RIG/{name}\"\n{entry}"
        )
    };
    rig.config(&[DRA, &backend("bad"), &backend("slow")].concat());
    for file in ["bad/prepare.fail", "bad/prepare.hang", "slow/prepare.hang"] {
        put(&rig.path(file), "");
    }
    let cluster = Cluster::start(rig);
    cluster.expect("a a");
    let (rig, worker) = (&cluster.rig, cluster.daemon.worker("slow"));
    let result = |(device, spec): (Value, Value)| json!({ "request": "main", "driver": DRIVER, "pool": spec["pool"]["name"], "device": device["name"] });
    let results = Vec::from_iter(cluster.devices().into_iter().map(result));
    cluster.api.put_claim("claim", json!({ "results": results }));
    std::thread::scope(|scope| {
        let outcome = scope.spawn(|| cluster.registry.prepare("claim"));
        eventually_eq(true, || rig.path("slow/prepared").exists());
        std::fs::remove_file(rig.path("bad/prepare.hang")).unwrap();
        // A scan follows each reset.
        eventually_eq(true, || {
            cluster.daemon.records("scanned").iter().filter(|one| one["backend"] == "bad").count()
                > 1
        });
        rig.json(&["status"]);
        std::fs::remove_file(rig.path("slow/prepare.hang")).unwrap();
        expect_refusal(outcome.join().unwrap(), "no luck in prepare");
    });
    cluster.daemon.expect_log("prepared", "resource", "a.com/slow");
    assert!(worker.is_alive());
}

#[test]
fn a_claimed_device_whose_id_changes_stays_with_its_claim() {
    let rig = rig();
    rig.tree.plug(devplug_testkit::Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 });
    let ttys = entry("a.com/tty", "udev", &format!("{VIA}\nmatch.subsystem = \"tty\""));
    let config = |group: &str| format!("{DRA}[backend.udev]\n{QUICK}\ngroup = [{group}]\n{ttys}");
    rig.config(&config("\"tty\""));
    let mut cluster = Cluster::start(rig);
    cluster.expect("usb-0403-6001-A");
    cluster.prepare("claim", &["usb-0403-6001-A"]).unwrap();
    cluster.daemon.kill();
    cluster.rig.config(&config(""));
    cluster.revive();
    cluster.expect("");
    assert_eq!(cluster.container("claim", None).1, ["/dev/ttyUSB0"]);
    cluster.registry.unprepare("claim").unwrap();
    cluster.expect("usb-0403-6001-A-if0-ttyUSB");
}
