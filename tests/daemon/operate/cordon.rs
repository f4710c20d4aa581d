use super::*;

const ONE_OUT: &str = "0000:3b:02.0! 0000:3b:02.1";

#[test]
fn a_cordon_outlasts_restarts_and_handovers_until_it_is_lifted() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = serve(&rig);
    kubelet.allocate("router", VFS, &[FIRST]).unwrap();
    let said = text(&rig, &["cordon", "3b:02.0", "--reason", "bad optics"]);
    expect_all(
        &said,
        &["0000:3b:02.0 is cordoned.", "it is cordoned: bad optics; held by default/router"],
    );
    kubelet.expect(VFS, ONE_OUT);
    assert!(kubelet.allocate("next", VFS, &[FIRST]).unwrap_err().message().contains("bad optics"));

    daemon.stop(Signal::SIGKILL);
    assert_eq!(rig.devices()["resources"][0]["devices"][0]["reason"], "it is cordoned: bad optics");
    let mut daemon = rig.daemon();
    daemon.expect_count("registered with the kubelet", 1);
    kubelet.expect(VFS, ONE_OUT);
    assert_eq!(daemon.records("offering devices")[0]["healthy"], 1);

    // The standby must learn of the cordons that change while it waits.
    let mut newer = rig.daemon();
    newer.expect_count("registered with the kubelet", 1);
    text(&rig, &["uncordon", FIRST]);
    text(&rig, &["cordon", SECOND, "--reason=next"]);
    newer.stop(Signal::SIGTERM);
    daemon.expect_count("registered with the kubelet", 2);
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1!");
    assert_eq!(rig.json(&["status"])["cordons"][0]["reason"], "next");

    assert_eq!(rig.json(&["uncordon", SECOND])["was_cordoned"], true);
    kubelet.expect(VFS, BOTH);
    daemon.stop(Signal::SIGTERM);
    assert_eq!(rig.devices()["resources"][0]["devices"][1]["healthy"], true);
}

#[test]
fn version_1_of_the_file_opens() {
    let rig = rig_with_vfs("");
    let cordon = r#"{"backend":"sriov","device":"0000:3b:02.0","reason":"old","since":"2026-01-01T00:00:00Z"}"#;
    put(
        &rig.path("state/default/device.cordons.json"),
        format!(r#"{{"version":1,"cordons":[{cordon}]}}"#),
    );
    assert_eq!(rig.devices()["resources"][0]["devices"][0]["reason"], "it is cordoned: old");
}

#[test]
fn a_parent_takes_its_parts_and_their_replicas_with_it_even_while_the_backend_hangs() {
    let rig = rig_with_vfs("replicas = 2");
    let (kubelet, daemon) = serve(&rig);
    daemon.worker("sriov").freeze();
    expect_all(
        &text(&rig, &["cordon", PF, "--reason=swap"]),
        &["its parent 0000:3b:00.0 is cordoned: swap"],
    );
    eventually_eq(0, || kubelet.seen(VFS).healthy().len());
    daemon.worker("sriov").signal(Signal::SIGKILL);
    expect_all(
        &text(&rig, &["uncordon", FIRST]),
        &["was not cordoned", "its parent 0000:3b:00.0 is cordoned"],
    );
    text(&rig, &["uncordon", PF]);
    eventually_eq(4, || kubelet.seen(VFS).healthy().len());
}

#[test]
fn a_cordon_waits_for_a_device_that_is_gone_and_can_be_lifted_meanwhile() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = serve(&rig);
    [FIRST, SECOND].iter().for_each(|id| drop(text(&rig, &["cordon", id, "--reason=x"])));
    (0..2).for_each(|index| rig.tree.remove_vf(PF, index));
    eventually_eq(false, || kubelet.seen(VFS).devices.contains_key(SECOND));
    assert_eq!(rig.json(&["uncordon", SECOND])["was_cordoned"], true);
    (0..2).for_each(|index| drop(rig.tree.vf(PF, index, Some("iavf"))));
    kubelet.expect(VFS, ONE_OUT);
}

#[test]
fn uncordon_clears_a_recorded_fault_for_good_and_one_that_still_shows_comes_back() {
    let rig = rig();
    let nvml = rig.gpus(Gpus::BridgedPairs);
    rig.config(NVIDIA);
    let (kubelet, mut daemon) = serve(&rig);
    let expect = |healthy: [bool; 4]| kubelet.expect("nvidia.com/gpu", &nvidia::list(&healthy));
    nvml.unset("gpu1/recovery_action");
    nvml.set("gpu1/ecc_errors", 1);
    (0..2).for_each(|card| nvml.xid(card, 79));
    expect([false, false, true, true]);
    let reason = || rig.json(&["status"])["resources"][0]["devices"][1]["reason"].to_string();
    eventually_eq(true, || reason().contains("uncorrectable"));

    let change = rig.json(&["uncordon", &FakeNvml::uuid(0)]);
    assert_eq!(change["cleared"], json!(["XID 79, which needs a reset"]));
    assert_eq!(change["devices"][0]["healthy"], true);
    let change = rig.json(&["uncordon", &FakeNvml::uuid(1)]);
    assert_eq!(
        (change["cleared"].as_array().unwrap().len(), &change["devices"][0]["healthy"]),
        (2, &json!(false))
    );
    daemon.stop(Signal::SIGKILL);
    let daemon = rig.daemon();
    daemon.expect_count("registered with the kubelet", 1);
    expect([true, false, true, true]);
}

#[test]
fn bad_requests_change_nothing_and_a_cordon_that_is_not_saved_says_so() {
    let rig = rig_with_vfs("");
    expect_all(&error(&rig, &["cordon", FIRST, "--reason=x"]), &["no daemon"]);
    put(&rig.path("state"), "a file");
    let (kubelet, _daemon) = serve(&rig);
    expect_all(&error(&rig, &["cordon", "0000:3b:02.7", "--reason=x"]), &["no backend reports"]);
    expect_all(
        &error(&rig, &["cordon", FIRST, "--reason=x", "--backend=udev"]),
        &["no device of backend"],
    );
    expect_all(&error(&rig, &["cordon", VFS, "--reason=x"]), &["would be a resource"]);
    for reason in [String::new(), "x".repeat(501)] {
        assert_eq!(rig.run(&["cordon", FIRST, "--reason", &reason]).status, 2);
    }
    assert_eq!(rig.json(&["status"])["cordons"], json!([]));
    expect_all(&rig.run(&["cordon", FIRST, "--reason=x"]).stderr, &["a restart will undo this"]);
    kubelet.expect(VFS, ONE_OUT);
    std::fs::remove_file(rig.path("state")).unwrap();
    eventually_eq(true, || rig.path("state/default/device.cordons.json").exists());
}

#[test]
fn an_id_that_two_backends_have_needs_the_backend() {
    let rig = rig();
    rig.tree.uio("0000:5e:00.0", 0);
    rig.tree.bind("0000:5e:00.0", Some("uio_pci_generic"));
    rig.rust_library("libuio.so", "example");
    rig.config(
        "[backend.uio]\nlibrary = \"$RIG/libuio.so\"\n[backend.sriov]\nclasses = \"accelerator\"",
    );
    let (kubelet, _daemon) = serve(&rig);
    expect_all(
        &error(&rig, &["cordon", "5e:00.0", "--reason=x"]),
        &["of sriov, 0000:5e:00.0 of uio", "--backend"],
    );
    text(&rig, &["cordon", "5e:00.0", "--reason=x", "--backend=uio"]);
    kubelet.expect("example.com/uio", "0000:5e:00.0!");
    assert_eq!(rig.json(&["uncordon", "0000:5e:00.0"])["backend"], "uio");
}

#[test]
fn a_cordon_shows_beside_a_fault_and_a_pf_goes_by_its_interface() {
    let rig = rig_with_vfs("");
    rig.tree.carrier(PF, "ens1f0", false);
    let _both = serve(&rig);
    text(&rig, &["cordon", FIRST, "--reason=x"]);
    let both = "it is cordoned: x; its PF ens1f0 has no carrier";
    expect_all(&text(&rig, &["status"]), &[both, "(`explain` has the reasons of 1 other)"]);
    assert_eq!(rig.json(&["cordon", "ens1f0", "--reason=y"])["device"], PF);
}
