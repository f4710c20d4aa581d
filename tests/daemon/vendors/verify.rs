//! These tests cover `devplugd verify`.

use super::*;

/// Returns the exit status, the names of the checks that gave errors, and the report.
pub(super) fn verify(rig: &Rig, args: &[&str]) -> (i32, Vec<String>, Value) {
    let library = rig.path("libacme.so").display().to_string();
    let outcome = rig.run(&[&["verify", &library, "--json", "--dev-root=/dev"], args].concat());
    let report: Value =
        serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    let errors = report["problems"].as_array().unwrap().iter().filter(|p| p["severity"] == "error");
    let mut checks: Vec<String> = errors.map(|p| p["check"].as_str().unwrap().to_owned()).collect();
    checks.dedup();
    (outcome.status, checks, report)
}

#[test]
fn a_good_library_passes_and_nothing_is_prepared() {
    let rig = faulty("");
    let (status, _, report) = verify(&rig, &["--slow=1h"]);
    assert_eq!((status, &report["problems"]), (0, &serde_json::json!([])));
    assert_eq!([&report["devices"], &report["scans"]], [2, 30]);
    assert!(report["configured"] == true && !rig.path("script/prepared").exists());

    // The command also works with no config and with a relative path.
    let mut command = rig.command(&["verify", "libacme.so", "--slow=1h", "--dev-root=/dev"]);
    let output = command.env_remove("DEVPLUGD_CONFIG").current_dir(rig.path("")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("/libacme.so passed\n  settings: the defaults\n  devices: 2"), "{text}");
}

#[test]
fn each_flaw_is_reported_by_its_own_check() {
    let rig = faulty("");
    for (flaw, check, message) in [
        ("unstable", "unstable_id", "is in some scans and not in others"),
        ("invalid", "invalid_device", "\"c d\" is not a device ID"),
        ("duplicate", "duplicate_id", "several devices have the ID a"),
        ("undeclared", "undeclared", "the attribute `colour` is not declared"),
        ("mistyped", "attribute_type", "`number` is String(\"7\")"),
        ("no_node", "missing_node", "/dev/acme of a: No such file"),
        ("edits.fail", "edits", "no luck in edits"),
        ("edits.crash", "crash", "SIGSEGV"),
        ("scan.crash", "crash", "SIGSEGV"),
        ("unbalanced", "crash", "SIGABRT"),
        ("scan.fail", "failure", "no luck in scan"),
        ("no_driver", "waiting", "no driver"),
    ] {
        script(&rig, flaw, true);
        let (status, checks, report) = verify(&rig, &["--scans=2", "--slow=1h"]);
        assert_eq!((status, checks), (1, vec![check.to_owned()]), "{report}");
        assert!(report["problems"][0]["message"].as_str().unwrap().contains(message), "{report}");
        script(&rig, flaw, false);
    }
    script(&rig, "slow", true);
    assert_eq!(verify(&rig, &["--slow=10ms"]).1, ["slow_scan"]);
    script(&rig, "scan.hang", true);
    assert_eq!(verify(rig.config(&acme("timeout = \"1s\"")), &["--scans=2"]).1, ["hang"]);
}

#[test]
fn a_bad_library_is_its_own_fault_and_a_bad_config_the_users() {
    let rig = rig();
    assert_eq!(verify(rig.config(&acme("")), &[]).1, ["load"]);
    rig.faulty("libacme.so", &["-DMISDESCRIBED"]);
    let (_, checks, report) = verify(&rig, &["--slow=1h"]);
    assert_eq!(checks, ["description"]);
    assert!(
        ["`grace` is a key of the core", "attribute `nothing`"]
            .iter()
            .all(|part| report.to_string().contains(part))
    );

    let library = rig.faulty("libacme.so", &[]);
    let outcome = rig.config(&acme("numbr = 1")).run(&["verify", library.to_str().unwrap()]);
    assert!(
        outcome.status == 2 && outcome.stderr.contains("did you mean `number`?"),
        "{outcome:?}"
    );
}
