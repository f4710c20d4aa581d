//! These tests cover libraries that appear, disappear, change or cannot be loaded.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use devplug_testkit::{Signal, eventually_eq};

use super::*;

fn with_vfs(config: &str) -> String {
    format!("{config}{}", sriov(&entry(VFS, "sriov", "")))
}

#[test]
fn each_bad_library_gets_its_reason_while_the_others_serve() {
    let rig = rig_with_vfs("");
    let mut foreign = fs::read(rig.faulty("libacme.so", &[])).unwrap();
    // This sets the machine in the ELF header to the PDP-11.
    foreign[18..20].copy_from_slice(&65_u16.to_ne_bytes());
    rig.install("foreign", foreign);
    rig.install("text", "This is no library. ".repeat(9));
    rig.compile("other", &["tests/kit/load.c"]);
    rig.faulty("no-call", &["-DNO_CALL"]);
    rig.faulty("undefined", &["-DUNDEFINED"]);
    rig.faulty("minor", &["-DABI=0x1ffff"]);
    rig.faulty("major", &["-DABI=0x20000", "-DNO_CALL"]);
    rig.faulty("hangs", &["-DHANGS"]);
    fs::set_permissions(rig.faulty("writable", &[]), PermissionsExt::from_mode(0o666)).unwrap();
    let cases = [
        ("missing", "/missing does not exist"),
        ("text", "/text cannot be loaded: invalid ELF header"),
        ("foreign", "/foreign cannot be loaded: it is not built for"),
        ("other", "/other is no devplugd backend"),
        ("no-call", "/no-call lacks the symbol `devplug_v1_call`"),
        ("undefined", "/undefined cannot be loaded: undefined symbol: vendor_missing"),
        ("minor", "/minor needs version 1.65535 of the backend ABI"),
        ("major", "/major needs version 2.0 of the backend ABI"),
        ("writable", "/writable has mode 666"),
        ("hangs", "did not answer within 50ms"),
    ];
    let table = |(name, _): (&str, &str)| {
        let timeout = if name == "hangs" { "50ms" } else { "1m" };
        format!("[backend.{name}]\nlibrary = \"$RIG/{name}\"\ntimeout = \"{timeout}\"\n")
    };
    rig.config(&with_vfs(&(cases.map(table).concat() + &acme(""))));

    let json = |args: &[&str], status: i32| {
        let outcome = rig.run(args);
        assert_eq!(outcome.status, status, "{outcome:?}");
        serde_json::from_str::<Value>(&outcome.stdout).unwrap()
    };
    let (verdict, survey) = (json(&["check", "--json"], 2), json(&["devices", "--json"], 1));
    assert_eq!((ids(&survey, VFS).len(), ids(&survey, CARDS).len()), (2, 2));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.expect(CARDS, "a b");
    for (n, (_, reason)) in cases.into_iter().enumerate() {
        daemon.expect_log("the backend is down", "reason", reason);
        let (problem, backend) = (&verdict["problems"][n], &survey["backends"][n]);
        assert!(problem["message"].as_str().unwrap().contains(reason), "{problem}");
        assert_eq!(problem["line"], 3 * n + 2);
        assert!(backend["reason"].as_str().unwrap().contains(reason), "{backend}");
    }
}

#[test]
fn a_panic_on_any_thread_of_a_rust_library_is_logged_and_ends_only_its_worker() {
    for (option, message) in [("", "no luck in the scan"), ("thread = true", "no luck on a thread")]
    {
        let rig = rig_with_vfs("");
        rig.rust_library("libacme.so", "panicky");
        rig.config(&with_vfs(&format!(
            "[backend.acme]\nlibrary = \"$RIG/libacme.so\"\n{option}\n"
        )));
        let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
        daemon.expect_log("the backend is down", "reason", "101");
        daemon.expect_log("the backend warns", "warning", message);
        kubelet.expect(VFS, BOTH);
        assert_eq!(kubelet.resources(), [VFS]);
    }
}

#[test]
fn a_library_that_hangs_holds_up_no_other_backend() {
    let rig = rig_with_vfs("");
    rig.faulty("libacme.so", &["-DHANGS"]);
    rig.config(&with_vfs(&acme("timeout = \"24h\"")));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
}

#[test]
fn a_library_is_taken_up_when_it_arrives_and_again_when_it_is_replaced() {
    let rig = rig();
    rig.config(&acme(QUICK));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("the backend is down", "reason", "does not exist");
    rig.faulty("libacme.so", &[]);
    kubelet.expect(CARDS, "a b");
    assert!(kubelet.seen(CARDS).pre_start);

    // The config for the next release comes first, and must be taken without a further change.
    rig.config(&acme(&format!(
        "later = true\n{QUICK}\n{}",
        entry("acme.com/new", "acme", "match.label = \"b\"")
    )));
    daemon.expect_count("the last good one stays in force", 1);
    rig.faulty("libacme.so", &["-DLATER"]);
    kubelet.expect("acme.com/new", "b");

    // In the rollback, the library changes before the config.
    rig.faulty("libacme.so", &[]);
    daemon.expect_log(
        "the backend is down",
        "reason",
        "line 4 of the config is refused: unknown key `later`",
    );
    rig.config(&acme(QUICK));
    kubelet.expect(CARDS, "a b");
}

#[test]
fn a_new_path_keeps_the_list_and_registers_again_only_if_prepare_changes() {
    let rig = faulty(QUICK);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(CARDS, "a b");
    let switch = |name: &str, macros: &[&str]| {
        let last = daemon.worker("acme");
        rig.faulty(name, macros);
        rig.config(&acme(QUICK).replace("libacme.so", name));
        eventually_eq(false, || last.is_alive());
        daemon.await_scans("acme");
    };
    switch("libacme-2.so", &[]);
    let seen = kubelet.seen(CARDS);
    assert_eq!((seen.registrations, seen.lists, seen.pre_start), (1, 1, true));
    switch("libacme-3.so", &["-DLATER"]);
    eventually_eq((2, false), || {
        (kubelet.seen(CARDS).registrations, kubelet.seen(CARDS).pre_start)
    });
    kubelet.expect(CARDS, "a b");
}

#[test]
fn a_mistake_in_a_librarys_part_of_the_config_costs_only_that_backend() {
    let rig = rig_with_vfs("");
    rig.faulty("libacme.so", &[]);
    rig.config(&with_vfs(&acme(&entry(CARDS, "acme", "match.lable = \"a\""))));
    let outcome = rig.run(&["check"]);
    assert!(outcome.status == 2 && outcome.stderr.contains("did you mean `label`?"), "{outcome:?}");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("unknown attribute `lable`", "help", "`label`");
    daemon.expect_log("the backend is down", "reason", "line 7 of the config is refused");
    kubelet.expect(VFS, BOTH);
    assert_eq!(kubelet.resources(), [VFS], "an entry whose `match` is unread takes nothing");
    rig.config(&with_vfs(&acme(&entry(CARDS, "acme", "match.label = \"a\""))));
    kubelet.expect(CARDS, "a");
}

#[test]
fn a_removed_library_drains_its_default_resource_after_a_restart() {
    let rig = rig_with_vfs("");
    rig.faulty("libacme.so", &[]);
    rig.config(&with_vfs(&acme(QUICK)));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(CARDS, "a b");
    kubelet.allocate("pod", CARDS, &["b"]).unwrap();
    eventually_eq(true, || rig.path("state/default/config.history.json").exists());
    daemon.stop(Signal::SIGTERM);
    eventually_eq(0, || kubelet.seen(CARDS).streams);

    rig.config(&with_vfs(""));
    let daemon = rig.daemon();
    kubelet.expect(CARDS, "b");
    kubelet.start_container(CARDS, &["b"]).unwrap();
    let worker = daemon.worker("acme");
    kubelet.end("pod");
    eventually_eq(false, || worker.is_alive());
}

#[test]
fn a_library_wakes_warns_waits_and_crashes_as_a_built_in_backend_does() {
    let rig = faulty("scan_interval = \"24h\"\ngrace = \"0s\"\nforget_after = \"1h\"");
    script(&rig, "no_driver", true);
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("the backend is waiting", "reason", "no driver");
    script(&rig, "no_driver", false);
    kubelet.expect(CARDS, "a b");

    ["no_b", "invalid", "wake"].iter().for_each(|name| script(&rig, name, true));
    kubelet.expect(CARDS, "a b!");
    daemon.expect_log("the backend warns", "warning", "woken \u{fffd}");
    daemon.expect_log("device is not offered", "reason", "\"c d\" is not a device ID");

    ["scan.crash", "wake"].iter().for_each(|name| script(&rig, name, true));
    kubelet.expect(CARDS, "a! b!");
    daemon.expect_log("the backend is down", "reason", "SIGSEGV");
    ["no_b", "scan.crash"].iter().for_each(|name| script(&rig, name, false));
    kubelet.expect(CARDS, "a b");
}

#[test]
fn libraries_are_copied_with_their_links_and_with_modes_that_load() {
    let rig = rig();
    let library = rig.faulty("libacme.so", &[]);
    put(&rig.path("image/acme/libacme.so.1"), fs::read(library).unwrap());
    fs::set_permissions(rig.path("image/acme/libacme.so.1"), PermissionsExt::from_mode(0o777))
        .unwrap();
    std::os::unix::fs::symlink("acme/libacme.so.1", rig.path("image/libacme.so")).unwrap();
    let copy = |from: &str, to: &str| {
        let [from, to] = [from, to].map(|name| rig.path(name).display().to_string());
        rig.run(&["copy-libraries", &to, "--from", &from])
    };
    for _ in 0..2 {
        let outcome = copy("image", "volume/lib");
        assert!(outcome.status == 0 && !outcome.stderr.contains("WARN"), "{outcome:?}");
    }
    assert!(rig.path("volume/lib/libacme.so").is_symlink());
    rig.config(&acme("").replace("libacme", "volume/lib/libacme"));
    assert_eq!(ids(&rig.devices(), CARDS), ["a", "b"]);

    put(&rig.path("other/libacme.so"), "");
    assert!(copy("other", "volume/lib").stderr.contains("another image's file"));
    assert_eq!((copy("none", "volume/lib").status, copy("image", "image/lib").status), (1, 2));
}
