//! These tests cover the commands and metrics by which a node explains itself.

mod cordon;
mod diff;
mod doctor;
mod explain;
mod filters;
mod metrics;
mod schema;
mod status;
mod topology;

use std::collections::BTreeSet;

use devplug_testkit::{Daemon, FakeNvml, Gpus, Kubelet, Signal, eventually_eq, put};
use serde_json::json;

use crate::*;

const FIRST: &str = "0000:3b:02.0";
const SECOND: &str = "0000:3b:02.1";
const NVIDIA: &str = "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n";

/// Starts a kubelet and a daemon, and waits until the daemon knows that it is registered and the
/// kubelet has the list of every resource.
fn serve(rig: &Rig) -> (Kubelet, Daemon) {
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(0, || rig.run(&["probe", "ready"]).status);
    for resource in kubelet.resources() {
        eventually_eq(true, || kubelet.seen(&resource).listed);
    }
    (kubelet, daemon)
}

/// Returns the output of a command that must succeed, with runs of spaces collapsed.
#[track_caller]
pub fn text(rig: &Rig, args: &[&str]) -> String {
    let outcome = rig.run(args);
    assert_eq!(outcome.status, 0, "{outcome:?}");
    let lines =
        outcome.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    Vec::from_iter(lines).join("\n")
}

/// Returns the error of a command that must fail.
#[track_caller]
fn error(rig: &Rig, args: &[&str]) -> String {
    let outcome = rig.run(args);
    assert_eq!((outcome.status, outcome.stdout.as_str()), (1, ""), "{outcome:?}");
    outcome.stderr
}

#[track_caller]
pub fn expect_all(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

/// Checks that the manual names exactly the metrics that are served, and that the alerts name no
/// other. DRA's metrics are checked separately.
#[track_caller]
pub fn expect_documented(metrics: &str, of_dra: bool) {
    let names = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let ours = words.filter(|word| word.starts_with("devplugd_"));
        BTreeSet::from_iter(ours.filter(|name| name.contains("_dra_") == of_dra).map(str::to_owned))
    };
    let declared = metrics.lines().filter(|line| line.starts_with("# TYPE"));
    assert_eq!(names(&docs::page("docs/metrics.md")), names(&Vec::from_iter(declared).join(" ")));
    assert!(names(&docs::page("deploy/alerts.yaml")).is_subset(&names(metrics)));
}

#[test]
fn each_shell_gets_completions_of_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        expect_all(&text(&rig(), &["completions", shell]), &["uncordon", "plugin-dir"]);
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(devplugd top) COMP_CWORD=1
                    _devplugd devplugd top devplugd; echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    let output = bash.args(["-c", script, env!("CARGO_BIN_EXE_devplugd")]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "topology\n");
}
