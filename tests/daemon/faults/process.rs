//! These tests cover failures of the daemon's own process, and the text that it prints.

use std::process::Command;

use super::*;

#[test]
fn a_task_that_panics_ends_the_daemon() {
    let rig = rig_with_vfs("");
    rig.config(&format!("[backend.sriov]\n{}", entry(VFS, "sriov", "")));
    rig.faults(&[("overlong", "once")]);
    let (_kubelet, mut daemon) = (rig.kubelet(), start(&rig));
    put(&rig.path("once"), "");
    rig.run(&["probe", "live", "--timeout=1s"]);
    assert_eq!(daemon.wait().code(), Some(1));
    assert_eq!(daemon.records("panicked").len(), 1);
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    let rig = rig_with_vfs("");
    let name = |number: u32| format!("a.com/r{number}");
    let entries = (0..40).map(|n| entry(&name(n), "sriov", &format!("match.vf_index = {n}")));
    rig.config(&format!("[backend.sriov]\n{}", entries.collect::<String>()));
    let (run, mut limited) = (rig.command(&["run"]), Command::new("sh"));
    limited.args(["-c", "ulimit -Sn 64 && exec \"$0\" run"]).arg(run.get_program());
    limited.envs(run.get_envs().map(|(name, value)| (name, value.unwrap())));
    let (kubelet, _daemon) = (rig.kubelet(), Daemon::start(limited));
    eventually_eq(40, || (0..40).filter(|n| kubelet.seen(&name(*n)).streams == 1).count());
}

#[test]
fn no_output_passes_on_characters_that_drive_a_terminal() {
    let odd =
        ['\u{1b}', '\u{7f}', '\u{9b}', '\u{202e}', '\u{2066}', '\u{200f}', '\u{61c}', '\u{2028}'];
    let name = format!("é{}", String::from_iter(odd));
    let rig = rig();
    rig.tree.pf(PF, &name, 0);
    rig.tree.vf(PF, 0, Some("iavf"));
    rig.tree.carrier(PF, &name, false);
    rig.config(&sriov(&entry(VFS, "sriov", "")));
    let (_kubelet, daemon) = (rig.kubelet(), start(&rig));
    let commands: [&[&str]; 6] = [
        &["status"],
        &["status", "--json"],
        &["devices"],
        &["devices", "--json"],
        &["explain", FIRST],
        &["metrics"],
    ];
    for output in commands.map(|args| rig.run(args).stdout).into_iter().chain([daemon.log()]) {
        assert!(output.contains('é') && !output.contains(odd), "{output:?}");
    }
    assert_eq!(rig.devices()["resources"][0]["devices"][0]["attributes"]["pf_name"], name);
}
