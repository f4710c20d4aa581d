use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use devplug_testkit::{Daemon, Signal, eventually_eq, put};
use serde_json::json;

use crate::*;

const TYPO: &str = "[backend.sriov]\n\n[[resource]]\nname = \"a.com/b\"\nbackend = \"sriov\"\nmatch = { pfname = \"é\" }\n";

#[test]
fn every_command_exits_2_and_shows_the_line_of_a_config_error() {
    let rig = rig();
    rig.config(TYPO);
    for command in ["run", "check", "devices"] {
        let outcome = rig.run(&[command]);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""));
        for part in [
            "unknown attribute `pfname`",
            "config.toml:6:11",
            "6 | match = { pfname",
            "did you mean `pf_name`?",
        ] {
            assert!(outcome.stderr.contains(part), "{}", outcome.stderr);
        }
    }
    let problem = json!({
        "severity": "error", "file": rig.path("config.toml"), "line": 6, "column": 11,
        "message": "unknown attribute `pfname`", "help": "did you mean `pf_name`?",
    });
    let outcome = rig.run(&["check", "--json"]);
    let verdict = json!({ "valid": false, "problems": [problem], "resources": [] });
    assert_eq!(
        (outcome.status, serde_json::from_str::<Value>(&outcome.stdout).unwrap()),
        (2, verdict)
    );
    let record: Value =
        serde_json::from_str(&rig.run(&["run", "--log-format", "json"]).stderr).unwrap();
    assert_eq!((&record["level"], &record["line"]), (&json!("ERROR"), &json!(6)));
}

#[test]
fn check_touches_no_hardware() {
    let rig = rig();
    let nvml = rig.nvml(1);
    nvml.install();
    let outcome = rig
        .config("[backend.nvidia]\ndriver_root = \"$RIG/driver\"")
        .run(&["check", "--sysfs-root=/nowhere"]);
    assert_eq!((outcome.status, outcome.stderr.as_str(), nvml.calls()), (0, "", vec![]));
    assert!(outcome.stdout.ends_with("config.toml is valid\n  nvidia.com/gpu from nvidia\n  nvidia.com/mig-{profile} from nvidia\n"));
}

#[test]
fn a_file_from_windows_reads_like_a_clean_one() {
    let rig = rig_with_vfs("# für Gäste\nmatch.vf_index = 1");
    let clean = std::fs::read_to_string(rig.path("config.toml")).unwrap();
    let forms = |text: &str| {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 =
            |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.into_bytes()]
    };
    for (good, bad) in forms(&clean).into_iter().zip(forms(TYPO)) {
        put(&rig.path("config.toml"), good);
        assert_eq!(ids(&rig.devices(), VFS), ["0000:3b:02.1"]);
        put(&rig.path("config.toml"), bad);
        assert!(rig.run(&["check"]).stderr.contains("config.toml:6:11"));
    }
}

#[test]
fn files_that_are_no_config_are_refused_with_the_cause() {
    let rig = rig();
    put(&rig.path("latin1"), b"[backend.udev]\ndatabase = \"/f\xfcr\"\n");
    for (file, cause) in [
        ("/dev/zero", "larger than the limit of 1 MiB"),
        ("absent", "No such file"),
        ("sys", "has no `*.toml` file"),
        ("latin1", "latin1:2:15"),
    ] {
        let outcome = rig.run(&["check", "--config", rig.path(file).to_str().unwrap()]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{outcome:?}");
    }
}

/// Returns a command whose standard input is a socket that delivers `input`, as under some
/// container runtimes. Unlike a pipe, a socket cannot be opened through `/dev/stdin`.
fn fed(rig: &Rig, args: &[&str], input: &str) -> Command {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(input.as_bytes()).unwrap();
    let mut command = rig.command(&[args, &["--config", "-"]].concat());
    command.stdin(OwnedFd::from(theirs));
    command
}

#[test]
fn a_dash_reads_the_config_from_standard_input_and_errors_name_that() {
    let rig = rig_with_vfs("");
    let run = |args: &[&str], input: &str| {
        let output = fed(&rig, args, input).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    };
    let piped = format!("\u{feff}{}", sriov(&entry("a.com/piped", "sriov", "")));
    for (args, part) in [
        (&["check"][..], "<stdin> is valid"),
        (&["devices"], "a.com/piped: 2 allocatable"),
        (&["explain", "a.com/piped"], "2 allocatable"),
        (&["topology"], "a.com/piped"),
        (&["schema"], "properties"),
    ] {
        let (status, text) = run(args, &piped);
        assert!(status == 0 && text.contains(part), "{args:?}: {text}");
    }
    assert!(run(&["doctor"], &piped).1.contains("<stdin> is valid"));
    for (input, part) in [(TYPO, "<stdin>:6:11"), ("", "standard input is empty")] {
        let (status, text) = run(&["devices"], input);
        assert!(status == 2 && text.contains(part), "{text}");
    }
}

#[test]
fn a_daemon_keeps_the_config_that_it_read_from_standard_input() {
    let rig = rig_with_vfs("");
    let config = sriov(&entry("a.com/piped", "sriov", ""));
    let kubelet = rig.kubelet();
    let daemon = Daemon::start(fed(&rig, &["run", "--log-format=json"], &config));
    kubelet.expect("a.com/piped", BOTH);
    daemon.process().signal(Signal::SIGHUP);
    daemon.expect_count("cannot be reloaded", 1);
    let in_force = &rig.json(&["status"])["config"];
    assert_eq!(
        ["file", "text", "refused"].map(|key| &in_force[key]),
        [&json!("<stdin>"), &json!(config), &json!(null)]
    );
}

#[test]
fn bad_usage_exits_2() {
    let rig = rig_with_vfs("");
    let long = format!("--plugin-dir=/{}", "d".repeat(73));
    for (argument, cause) in [
        ("--instance=../x", "not an instance name"),
        (&long, "73 bytes at most"),
        ("--nope", "unexpected"),
    ] {
        let outcome = rig.run(&["run", argument]);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{outcome:?}");
    }
}

#[test]
fn devices_shows_what_is_offered_and_what_is_not_and_writes_nothing() {
    let rig = rig_with_vfs("match.vf_index = 0\nreplicas = 3\ncdi = true");
    let outcome = rig.run(&["devices"]);
    let starts = [
        "Not offered",
        "BACKEND  DEVICE        REASON                      ATTRIBUTES",
        "sriov    0000:3b:00.0  it has VFs or subfunctions  class=\"network\", class_id=\"0200\",",
        "sriov    0000:3b:02.1  no resource takes it        class=\"network\",",
        "",
        "example.com/vf: 3 allocatable, from sriov",
        "DEVICE        REPLICAS  HEALTH   ATTRIBUTES",
        "0000:3b:02.0  3         healthy  class=\"network\",",
    ];
    assert_eq!((outcome.status, outcome.stdout.lines().count()), (0, starts.len()));
    assert!(
        outcome.stdout.lines().zip(starts).all(|(line, start)| line.starts_with(start)),
        "{}",
        outcome.stdout
    );
    assert_eq!(file_names(&rig.path("")), ["config.toml", "dev", "sys"]);
}

#[test]
fn devices_exits_1_when_a_backend_fails() {
    let outcome = rig_with_vfs("").run(&["devices", "--sysfs-root=/nowhere"]);
    assert!(
        outcome.status == 1
            && outcome.stdout.starts_with("Backend sriov failed: cannot read /nowhere"),
        "{outcome:?}"
    );
}

#[test]
fn the_text_log_has_one_line_for_each_record_whatever_the_kubelet_sends() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = (rig.kubelet(), Daemon::start(rig.command(&["run"])));
    eventually_eq(true, || kubelet.seen(VFS).listed);
    kubelet.allocate("pod", VFS, &["a\nERROR forged\u{1b}[2J"]).unwrap_err();
    daemon.stop(Signal::SIGINT);
    let log = daemon.log();
    assert!(
        log.contains("allocation refused") && log.ends_with("stopping signal=\"SIGINT\"\n"),
        "{log}"
    );
    assert!(!log.contains('\u{1b}') && log.lines().all(|line| line.starts_with("20")), "{log}");
}

#[test]
fn a_directory_that_is_no_sysfs_is_a_failure_and_an_empty_variable_is_none() {
    let rig = rig_with_vfs("");
    let outcome = rig.run(&["devices", "--sysfs-root", rig.path("").to_str().unwrap()]);
    assert!(outcome.status == 1 && outcome.stdout.contains("it is no sysfs"), "{outcome:?}");
    assert!(
        rig.command(&["check"]).env("DEVPLUGD_LOG_LEVEL", "").output().unwrap().status.success()
    );
}
