//! These tests check that a mistake in the config never takes a node down.

use super::*;

const FALLBACK: &str = "devplugd_config_fallback";

fn await_history(rig: &Rig, text: &str) {
    let history = || fs::read_to_string(rig.path("state/default/config.history.json"));
    eventually_eq(true, || history().is_ok_and(|saved| saved.contains(text)));
}

fn is_ready(rig: &Rig) -> bool {
    rig.run(&["probe", "ready", "--timeout=200ms"]).status == 0
}

#[test]
fn after_a_restart_the_last_good_config_serves_and_the_daemon_is_not_ready() {
    type Mistake = fn(&Rig);
    let mistakes: [(Mistake, &str); 2] = [
        (
            |rig| _ = rig.config(&sriov(&entry(VFS, "sriov", "replica = 2"))),
            "unknown key `replica`",
        ),
        (|rig| fs::remove_file(rig.path("config.toml")).unwrap(), "cannot read the config"),
    ];
    for (mistake, reason) in mistakes {
        let rig = rig_with_vfs("");
        let (mut kubelet, mut daemon) = (rig.kubelet(), start(&rig));
        await_history(&rig, VFS);
        mistake(&rig);
        for _ in 0..2 {
            restart(&rig, &mut kubelet, &mut daemon);
            kubelet.expect(VFS, BOTH);
        }
        expect_all(&text(&rig, &["status"]), &["last good config", reason]);
        assert_eq!(rig.json(&["status"])["config"]["fallback"], true);
        assert_eq!((is_ready(&rig), metric(&rig, FALLBACK)), (false, Some(1)));
        assert_eq!(rig.run(&["probe", "live"]).status, 0);

        rig.config(&sriov(&entry(VFS, "sriov", "")));
        eventually_eq((true, Some(0)), || (is_ready(&rig), metric(&rig, FALLBACK)));
    }
}

#[test]
fn with_no_good_config_to_fall_back_on_it_exits_2() {
    assert_eq!(rig().config("[backend.sriov").run(&["run"]).status, 2);
}

#[test]
fn a_newcomer_with_a_bad_config_leaves_the_turn_to_the_incumbent_until_that_ends() {
    let rig = rig_with_vfs("");
    let (kubelet, mut old) = (rig.kubelet(), start(&rig));
    await_history(&rig, VFS);
    let new = rig.daemon_with(&[&rig.other_config("bad.toml", "[backend.sriov")]);
    new.expect_log("standing by", "reason", "until our config is mended");
    new.await_scans("sriov");
    assert_eq!((is_ready(&rig), kubelet.seen(VFS).registrations), (false, 1));
    old.stop(Signal::SIGTERM);
    new.expect_count("registered with the kubelet", 1);
    kubelet.expect(VFS, BOTH);
}

#[test]
fn a_typo_that_only_a_library_can_find_falls_back_too() {
    let rig = rig();
    rig.faulty("libacme.so", &[]);
    let config = |key: &str| format!("[backend.acme]\nlibrary = \"$RIG/libacme.so\"\n{key} = 1");
    rig.config(&config("number"));
    let (mut kubelet, mut daemon) = (rig.kubelet(), start(&rig));
    await_history(&rig, "number");
    rig.config(&config("nubmer"));
    for _ in 0..2 {
        restart(&rig, &mut kubelet, &mut daemon);
        kubelet.expect("acme.com/card", "a b");
        assert_eq!((is_ready(&rig), metric(&rig, FALLBACK)), (false, Some(1)));
    }
}

#[test]
fn the_operators_file_is_followed_although_it_was_missing_at_the_start() {
    let rig = rig_with_vfs("");
    let save = |name: &str| {
        let pools = format!(
            r#"{{"resourceList":[{{"resourceName":"{name}","selectors":{{"drivers":["iavf"]}}}}]}}"#
        );
        rig.other_config("node", &pools).replace("--config", "--config-file")
    };
    let args = ["sriovdp", &save("a"), "--log-format=json"];
    let (kubelet, mut daemon) = (rig.kubelet(), Daemon::start(rig.command(&args)));
    eventually_eq(true, || rig.path("state/sriovdp/config.history.json").exists());
    daemon.stop(Signal::SIGTERM);
    fs::remove_file(rig.path("node")).unwrap();
    let daemon = Daemon::start(rig.command(&args));
    daemon.expect_count("registered with the kubelet", 1);
    save("b");
    kubelet.expect("intel.com/b", BOTH);
}

#[test]
fn replicas_past_the_nodes_limit_are_refused_with_the_reason() {
    let rig = rig_with_vfs("");
    (0..128).for_each(|n| drop(rig.tree.node(None, "misc", &format!("n{n}"), &format!("10:{n}"))));
    let all = entry("a.com/{devnode}", "udev", "match.subsystem = \"misc\"\nreplicas = 10000");
    let vfs = entry(VFS, "sriov", "replicas = 10000");
    rig.config(&format!("[backend.udev]\n[backend.sriov]\n{all}{vfs}"));
    // With no kubelet no list is encoded.
    let daemon = rig.daemon();
    let counts = || {
        let status: Value = serde_json::from_str(&rig.run(&["status", "--json"]).stdout).ok()?;
        let resources = status["resources"].as_array()?.iter();
        let capacity: u64 = resources.map(|one| one["capacity"].as_u64().unwrap()).sum();
        let withheld = status["withheld"].as_array()?.iter();
        let refused = withheld.filter(|one| one["reason"].to_string().contains("500000"));
        Some((capacity, refused.count()))
    };
    eventually_eq(Some((500_000, 80)), counts);
    let peak = daemon.process().status("VmHWM").unwrap();
    assert!(peak.split(' ').next().unwrap().parse::<u32>().unwrap() < 64 << 10, "{peak}");
    let survey = rig.devices();
    let devices = survey["resources"].as_array().unwrap().iter();
    assert_eq!(devices.map(|one| one["devices"].as_array().unwrap().len()).sum::<usize>(), 50);
}
