use std::io::Read;

use super::*;

#[test]
fn it_shows_health_with_its_reason_and_who_holds_what() {
    let rig = rig_with_vfs("");
    let (kubelet, _daemon) = serve(&rig);
    kubelet.allocate("router", VFS, &[SECOND]).unwrap();
    let status = rig.json(&["status"]);
    let resource = &status["resources"][0];
    assert_eq!(
        ["name", "capacity", "allocatable", "held", "obstacle"].map(|key| &resource[key]),
        [&json!(VFS), &json!(2), &json!(2), &json!(1), &json!(null)]
    );
    let holder = json!([{ "namespace": "default", "pod": "router", "container": "main" }]);
    assert_eq!([0, 1].map(|n| &resource["devices"][n]["holders"]), [&json!([]), &holder]);
    assert_eq!(
        (&status["backends"][0]["status"], &status["serving"]),
        (&json!("ok"), &json!(true))
    );
    assert_eq!(status["withheld"][0]["reason"], "it has VFs or subfunctions");

    let age = || rig.json(&["status"])["resources"][0]["devices"][0]["age_s"].as_u64().unwrap();
    eventually_eq(true, || age() >= 2);
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    let status = rig.json(&["status"]);
    assert!(status["resources"][0]["devices"][0]["age_s"].as_u64() < status["age_s"].as_u64());
    expect_all(
        &text(&rig, &["status"]),
        &[
            "default/router its PF ens1f0 has no carrier",
            "example.com/vf sriov 0 of 2 1 registered for",
            "No pod can get example.com/vf: no device is healthy;",
        ],
    );
}

#[test]
fn one_cause_is_given_once_however_many_pods_and_resources_it_hits() {
    let rig = rig_with_vfs("");
    (2..6).for_each(|index| drop(rig.tree.vf(PF, index, Some("iavf"))));
    let first = entry(VFS, "sriov", "match.vf_index = \"0-5\"");
    rig.tree.pf("0000:5e:00.0", "ens2f0", 0);
    rig.tree.vf("0000:5e:00.0", 6, Some("iavf"));
    rig.config(&sriov(&(first + &entry("example.com/other", "sriov", ""))));
    let (mut kubelet, _daemon) = serve(&rig);
    (0..5).for_each(|pod| drop(kubelet.admit(&format!("p{pod}"), VFS, 1).unwrap()));
    rig.tree.carrier(PF, "ens1f0", false);
    eventually_eq(0, || kubelet.seen(VFS).healthy().len());
    let said = text(&rig, &["status"]);
    let (table, summary) = said.split_once("No pod can get").unwrap();
    assert_eq!((table.matches("no carrier").count(), table.matches("as above").count()), (1, 5));
    expect_all(table, &["default/p0 its PF", "default/p4 as above"]);
    assert_eq!(
        summary,
        " example.com/vf: no device is healthy; 6 devices: its PF ens1f0 has no carrier"
    );
    let status = rig.json(&["status"]);
    assert_eq!(
        status["resources"].to_string().matches("\"its PF ens1f0 has no carrier").count(),
        6
    );

    rig.tree.carrier(PF, "ens1f0", true);
    kubelet.stop();
    let both = "No pod can get example.com/other, example.com/vf: no kubelet answers";
    eventually_eq(true, || text(&rig, &["status"]).contains(both));
}

#[test]
fn it_shows_why_the_link_dropped_and_why_it_is_down() {
    let rig = rig_with_vfs("");
    let (mut kubelet, daemon) = serve(&rig);
    let link = || rig.json(&["status"])["resources"][0]["link"].clone();
    assert_eq!((&link()["registered"], &link()["last_drop"]), (&json!(true), &json!(null)));
    kubelet.drop_stream(VFS);
    daemon.expect_count("registered with the kubelet", 2);
    assert_eq!(link()["last_drop"]["cause"], "the stream ended");

    kubelet.stop();
    daemon.expect_count("waiting for the kubelet", 1);
    let link = link();
    assert_eq!((&link["registered"], &link["drops"]), (&json!(false), &json!(2)));
    assert_eq!(link["last_drop"]["cause"], "the kubelet stopped or restarted");
    expect_all(&text(&rig, &["status"]), &["No pod can get example.com/vf: no kubelet answers at"]);
}

#[test]
fn it_shows_the_config_in_force_and_one_that_was_refused() {
    let rig = rig_with_vfs("");
    let _both = serve(&rig);
    let config = || rig.json(&["status"])["config"].clone();
    let good = config();
    assert_eq!(good["text"], std::fs::read_to_string(rig.path("config.toml")).unwrap());
    rig.config(&sriov(&entry(VFS, "sriov", "replikas = 2")));
    eventually_eq(json!(8), || config()["refused"]["problems"][0]["line"].clone());
    assert_eq!(config()["digest"], good["digest"]);
    expect_all(
        &text(&rig, &["status"]),
        &["line 8: unknown key `replikas` (did you mean `replicas`?)"],
    );

    rig.config(good["text"].as_str().unwrap());
    eventually_eq(json!(null), || config()["refused"].clone());
    rig.config(&sriov(&entry(VFS, "sriov", "replicas = 2")));
    eventually_eq(true, || config()["digest"] != good["digest"]);
}

#[test]
fn a_resource_that_cannot_register_yet_is_shown_with_its_backends_reason() {
    let rig = rig();
    rig.config(NVIDIA);
    let daemon = rig.daemon();
    daemon.expect_count("the backend is waiting", 1);
    let status = rig.json(&["status"]);
    assert_eq!(
        (&status["backends"][0]["status"], &status["backends"][0]["restarts"]),
        (&json!("waiting"), &json!(0))
    );
    assert_eq!(status["resources"].as_array().unwrap().len(), 1);
    let why = "No pod can get nvidia.com/gpu: backend nvidia is waiting: no NVIDIA driver";
    expect_all(&text(&rig, &["status"]), &[why, "0 of 0 0 not offered"]);
}

#[test]
fn a_long_list_is_folded_around_what_needs_attention() {
    let rig = rig_with_vfs("");
    (2..40).for_each(|index| drop(rig.tree.vf(PF, index, Some("iavf"))));
    let (kubelet, _daemon) = serve(&rig);
    kubelet.allocate("last", VFS, &["0000:3b:06.7"]).unwrap();
    expect_all(
        &text(&rig, &["status"]),
        &["0000:3b:06.7 healthy", "and 23 more, healthy and free"],
    );
    assert_eq!(text(&rig, &["status", "--all"]).matches(" healthy ").count(), 40);
}

#[test]
fn the_daemon_that_serves_answers_although_a_newer_one_runs() {
    let rig = rig_with_vfs("");
    let _both = serve(&rig);
    let newer = rig.daemon_with(&["--sysfs-root=/nowhere"]);
    newer.expect_log("standing by", "reason", "");
    assert_eq!(rig.json(&["status"])["backends"][0]["status"], "ok");
}

#[test]
fn with_no_daemon_it_says_what_to_try() {
    let rig = rig_with_vfs("");
    expect_all(&error(&rig, &["status"]), &["no daemon of instance default", "devplugd doctor"]);
    let (_kubelet, mut daemon) = serve(&rig);
    expect_all(&error(&rig, &["status", "--instance=other"]), &["try --instance"]);
    daemon.stop(Signal::SIGKILL);
    expect_all(&error(&rig, &["status", "--json"]), &["no daemon of instance default"]);
}

#[test]
fn colour_is_for_terminals_and_no_text_of_a_user_drives_one() {
    let rig = rig_with_vfs("");
    let _both = serve(&rig);
    text(&rig, &["cordon", FIRST, "--reason=a\x1b[2Jb\nc"]);
    let piped = text(&rig, &["status"]);
    assert!(!piped.contains('\x1b') && piped.contains(r"a\u{1b}[2Jb\nc"), "{piped}");

    let on_terminal = |no_color: &str| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut command = rig.command(&["status"]);
        command.env("TERM", "xterm").env("NO_COLOR", no_color).env_remove("CLICOLOR");
        assert!(command.stdout(terminal.slave).status().unwrap().success());
        drop(command);
        let mut seen = Vec::new();
        // A terminal reports the end of its output as an error.
        let _ = std::fs::File::from(terminal.master).read_to_end(&mut seen);
        String::from_utf8(seen).unwrap()
    };
    let coloured = on_terminal("");
    assert!(
        coloured.contains("\x1b[33m0000:3b:02.0") && !coloured.contains("\x1b[2J"),
        "{coloured}"
    );
    assert!(!on_terminal("1").contains('\x1b'));
}
