use super::*;

/// Returns the exit status and the JSON output of `devices --diff` for another config. The command
/// is of another instance, so that the daemon stands for another plugin.
#[track_caller]
fn diff(rig: &Rig, config: &str, args: &[&str]) -> (i32, Value) {
    let flag = rig.other_config("new.toml", config);
    let outcome =
        rig.run(&[&["devices", "--diff", "--json", "--instance=new", &flag], args].concat());
    let report = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    (outcome.status, report)
}

/// Returns each ID of one `kind` of change as `resource id: reason`.
fn changes(report: &Value, kind: &str) -> Vec<String> {
    let resources = report["resources"].as_array().unwrap().iter();
    let all =
        resources.flat_map(|one| one[kind].as_array().unwrap().iter().map(move |id| (one, id)));
    all.map(|(one, id)| format!("{} {}: {}", one["name"], id["id"], id["reason"]).replace('"', ""))
        .collect()
}

/// Leaves a checkpoint in which a plugin that has since stopped had these healthy devices.
fn stopped_plugin(rig: &Rig, registered: Value) {
    let file = json!({ "Data": { "PodDeviceEntries": null, "RegisteredDevices": registered } });
    put(&rig.path("kubelet/device-plugins/kubelet_internal_checkpoint"), file.to_string());
}

#[test]
fn the_same_devices_pass_and_nothing_on_the_node_changes() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = serve(&rig);
    kubelet.allocate("router", VFS, &[FIRST]).unwrap();
    let (status, report) = diff(&rig, &sriov(&entry(VFS, "sriov", "cdi = true")), &[]);
    let same = json!([{
        "name": VFS, "now": 2, "after": 2, "from_checkpoint": false, "reason": null,
        "unchanged": 2, "added": [], "renamed": [], "lost": [],
    }]);
    assert_eq!((status, &report["resources"]), (0, &same));
    assert!(text(&rig, &["devices", "--diff"]).ends_with("\nNo device would be lost."));
    assert_eq!(kubelet.seen(VFS).registrations, 1);
    for path in ["cdi", "state/new", "kubelet/device-plugins/devplugd/new"] {
        assert!(!rig.path(path).exists(), "{path}");
    }
}

#[test]
fn each_lost_device_has_its_reason_and_its_holder() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = serve(&rig);
    kubelet.allocate("router", VFS, &[SECOND]).unwrap();
    let first = entry(VFS, "sriov", "match.vf_index = 0");
    let dra = format!("{}[dra]\ndriver = \"a.com\"", entry("a.com/b", "sriov", "via = \"dra\""));
    for (rest, reason) in [
        (String::new(), "no entry would take it"),
        (entry("a.com/b", "sriov", ""), "it would move to a.com/b"),
        (dra, "it would move to a.com/b (DRA driver a.com)"),
    ] {
        let (status, report) = diff(&rig, &sriov(&(first.clone() + &rest)), &[]);
        assert_eq!(
            (status, changes(&report, "lost")),
            (1, vec![format!("{VFS} {SECOND}: {reason}")])
        );
    }
    let flag = rig.other_config("new.toml", &sriov(&first));
    let said = rig.run(&["devices", "--diff", &flag]).stdout;
    expect_all(&said, &["default/router", "1 device would be lost, of which pods hold 1."]);

    // The other plugin does not look at links.
    rig.config(&sriov(&entry(VFS, "sriov", "ignore = [\"link\"]")));
    daemon.expect_count("the config is reloaded", 1);
    rig.tree.carrier(PF, "ens1f0", false);
    let (status, report) = diff(&rig, &sriov(&entry(VFS, "sriov", "")), &[]);
    assert_eq!((status, &report["lost"]), (1, &json!(2)));
    expect_all(
        &changes(&report, "lost")[0],
        &["it would be unhealthy: its PF ens1f0 has no carrier"],
    );
}

#[test]
fn a_held_device_that_is_unhealthy_already_is_no_loss() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = serve(&rig);
    kubelet.allocate("router", VFS, &[SECOND]).unwrap();
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    assert_eq!(diff(&rig, &sriov(&entry(VFS, "sriov", "")), &[]).0, 0);
}

#[test]
fn fewer_replicas_are_a_loss_and_thousands_of_them_take_one_row() {
    let rig = rig_with_vfs("replicas = 5000");
    let (kubelet, _daemon) = serve(&rig);
    eventually_eq(10_000, || kubelet.seen(VFS).healthy().len());
    let with = |replicas: u32| sriov(&entry(VFS, "sriov", &format!("replicas = {replicas}")));
    let (status, report) = diff(&rig, &with(5001), &[]);
    let added = json!([format!("{FIRST}::5000"), format!("{SECOND}::5000")]);
    assert_eq!((status, &report["resources"][0]["added"]), (0, &added));
    let (status, report) = diff(&rig, &with(1), &[]);
    assert_eq!((status, &report["lost"], changes(&report, "renamed").len()), (1, &json!(9998), 2));
    let said = rig.run(&["devices", "--diff", &rig.other_config("new.toml", &with(2))]).stdout;
    expect_all(&said, &["and 9993 more", "its device would have 2 replicas"]);
    assert!(said.lines().count() < 10, "{said}");
}

#[test]
fn another_plugins_resource_is_left_alone_and_a_renamed_or_forgotten_one_is_lost() {
    let rig = rig_with_vfs("");
    rig.tree.node(None, "misc", "fuse", "10:229");
    let _kubelet = rig.kubelet();
    let digest = |digit: &str| digit.repeat(40);
    stopped_plugin(
        &rig,
        json!({
            "nvidia.com/gpu": ["GPU-0000-1111"], "nvidia.com/hostdev": [FIRST, SECOND],
            "squat.ai/fuse": [digest("a")], "squat.ai/serial": [digest("b")], "a.com/gone": null,
        }),
    );
    let lost = |config: &str, args: &[&str]| {
        let (status, report) = diff(&rig, config, args);
        let names = changes(&report, "lost")
            .into_iter()
            .map(|one| one.split(' ').next().unwrap().to_owned());
        let names = Vec::from_iter(BTreeSet::from_iter(names)).join(" ");
        assert_eq!(status, i32::from(!names.is_empty()), "{report}");
        names
    };
    let vfs = |name: &str| sriov(&entry(name, "sriov", ""));
    let fuse = |name: &str| {
        format!("[backend.udev]\n{}", entry(name, "udev", "match.devnode = \"/dev/fuse\""))
    };
    assert_eq!(lost(&vfs("nvidia.com/hostdev"), &[]), "");
    assert_eq!(lost(&vfs("intel.com/other"), &[]), "nvidia.com/hostdev");
    assert_eq!(lost(&fuse("squat.ai/fuse"), &[]), "squat.ai/serial");
    assert_eq!(lost(&fuse("devic.es/fuse"), &[]), "squat.ai/fuse squat.ai/serial");
    assert_eq!(lost(&fuse("squat.ai/fuse"), &["--resource=squat.ai/fuse"]), "");
    assert_eq!(lost(&vfs("nvidia.com/hostdev"), &["--resource=nvidia.com/*"]), "nvidia.com/gpu");

    let (_, report) = diff(&rig, &fuse("squat.ai/fuse"), &[]);
    assert_eq!(
        changes(&report, "renamed"),
        [format!("squat.ai/fuse {}: a new ID takes its place", digest("a"))]
    );
    assert_eq!(report["resources"][0]["from_checkpoint"], true);
    assert_eq!(
        report["not_compared"][0],
        json!({ "name": "nvidia.com/gpu", "driver": null, "allocatable": 1 })
    );
}

#[test]
fn whatever_the_running_daemon_serves_is_compared() {
    let rig = rig_with_vfs("");
    let _both = serve(&rig);
    let outcome = rig.run(&["devices", "--diff", &rig.other_config("new.toml", "[backend.udev]")]);
    assert_eq!(outcome.status, 1);
    expect_all(
        &outcome.stdout,
        &["this instance of devplugd serves it now", "2 devices would be lost."],
    );
}

#[test]
fn no_kubelet_and_no_scan_are_never_a_clean_result() {
    let rig = rig_with_vfs("");
    expect_all(
        &error(&rig, &["devices", "--diff"]),
        &["cannot ask the kubelet at", "--kubelet-root"],
    );
    let mut kubelet = rig.kubelet();
    expect_all(&text(&rig, &["devices", "--diff"]), &["replaces none that the kubelet has"]);
    let failed = rig.run(&["devices", "--diff", "--sysfs-root=/nowhere"]);
    assert!(failed.status == 1 && failed.stdout.contains("Backend sriov failed"), "{failed:?}");
    assert_eq!(rig.run(&["devices", "--diff", "--resource=example.com/fv"]).status, 2);
    stopped_plugin(&rig, json!({ VFS: [FIRST, SECOND] }));
    kubelet.stop();
    expect_all(&error(&rig, &["devices", "--diff", "--json"]), &["cannot ask the kubelet at"]);
}
