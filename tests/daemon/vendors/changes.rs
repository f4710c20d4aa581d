//! These tests cover a vendor's backend that reports only what has changed.

use devplug_testkit::eventually_eq;

use super::verify::verify;
use super::*;

fn reporting_changes() -> Rig {
    let rig = rig();
    std::fs::create_dir(rig.path("script")).unwrap();
    rig.compile(
        "libacme.so",
        &["-Icrates/sdk/include", "-pthread", "tests/kit/faulty.c", "-DCHANGES"],
    );
    rig.config(&acme("scan_interval = \"1h\""));
    rig
}

#[test]
fn changes_are_applied_and_those_that_do_not_fit_bring_a_scan_of_all() {
    let rig = reporting_changes();
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    let expect =
        |ids: &[&str]| eventually_eq(ids.join(" "), || kubelet.seen(CARDS).healthy().join(" "));
    expect(&["a", "b"]);

    // A scan of all would still find `b`.
    script(&rig, "changes.no_b", true);
    script(&rig, "wake", true);
    expect(&["a"]);

    script(&rig, "c", true);
    script(&rig, "wake", true);
    expect(&["a", "b", "c"]);
    assert_eq!(daemon.records("worker started").len(), 1);
}

#[test]
fn verify_compares_the_changes_with_the_scan_before() {
    let rig = reporting_changes();
    let (status, _, report) = verify(&rig, &["--slow=1h"]);
    assert_eq!((status, &report["devices"]), (0, &2.into()), "{report}");
    assert!(rig.path("script/changes.sent").exists());
    for (flaw, message) in [
        ("changes.empty", "leave out a, which was asked for"),
        ("changes.no_b", "remove b, which a scan of all finds"),
        ("changes.reversed", "have b before a"),
    ] {
        script(&rig, flaw, true);
        let (status, checks, report) = verify(&rig, &["--slow=1h"]);
        assert_eq!((status, checks), (1, vec!["changes".to_owned()]), "{report}");
        assert!(report["problems"][0]["message"].as_str().unwrap().contains(message), "{report}");
        script(&rig, flaw, false);
    }
}
