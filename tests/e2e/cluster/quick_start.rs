//! This test runs the commands of docs/quick-start.md as they are written, and compares what they
//! print with the page.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use devplug_testkit::{eventually_eq, put_program};

use crate::node::{Node, binary};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The node can reach no registry, and a release build takes too long for this suite. So this
/// stand-in makes the image from the binary under test and its libraries, and its push puts the
/// image into the node's containerd. The deploy suite covers the real build.
const BUILDAH: &str = r#"#!/usr/bin/env bash
set -euo pipefail
case $1 in
build)
    [[ $# == 6 && $2 == -f && -f $3 && $4 == -t && -d $6 ]]
    install -D "$BINARY" "images/$5/usr/bin/devplugd"
    ldd "$BINARY" | grep -o '/[^ ]*' | xargs cp --parents -t "images/$5"
    ;;
push)
    ENTRYPOINT=/usr/bin/devplugd "$CHECKOUT/tests/lab/cluster" image quick-start "images/$2" run
    ctr -n k8s.io images tag localhost/quick-start:test "$2"
    ;;
*) exit 2 ;;
esac
"#;

/// The chart is installed with the lab's release of Helm.
const HELM: &str = "#!/bin/sh\nexec \"$CHECKOUT/tests/lab/tool\" helm \"$@\"\n";

/// One `sh` block of the page.
struct Step<'a> {
    commands: &'a str,
    /// The `text` block that follows the commands, if the page shows their output.
    output: Option<&'a str>,
}

fn steps(page: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, output: None }),
            ("text", output) => steps.last_mut().unwrap().output = Some(output),
            (language, _) => panic!("the page has a `{language}` block, which would not be run"),
        }
    }
    steps
}

/// Returns the words of each line, without those that depend on the run or on the machine: ages
/// such as `15s`, and the numbers in the backend's row, which counts all of the machine's device
/// files.
fn words(output: &str) -> Vec<Vec<&str>> {
    let of_line = |line| {
        let is_backend_row = str::starts_with(line, "udev ");
        let varies = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_digit())
                && (is_backend_row || word.trim_end_matches(':').ends_with(['s', 'm']))
        };
        str::split_whitespace(line).filter(|word| !varies(word)).collect()
    };
    output.lines().map(of_line).collect()
}

#[test]
fn the_commands_give_a_pod_a_device_and_then_remove_everything() {
    let node = Node::new(&[]);
    node.mknod("/dev/fuse", fs::read_to_string("/sys/class/misc/fuse/dev").unwrap().trim());
    let busybox = ["localhost/busybox:test", "docker.io/library/busybox:1.37"];
    node.lab(&[&["exec", "ctr", "-n", "k8s.io", "images", "tag"], &busybox[..]].concat());
    put_program(&node.rig.path("bin/buildah"), BUILDAH.as_bytes());
    put_program(&node.rig.path("bin/helm"), HELM.as_bytes());
    // The commands write files, so they run in a scratch directory and not in the checkout.
    symlink(format!("{CHECKOUT}/deploy"), node.rig.path("deploy")).unwrap();
    let objects = || node.lab(&["kubectl", "get", "all,secrets", "-A", "-oname"]);
    // The daemons that earlier tests killed have left their sockets behind.
    let (objects_before, sockets_before) = (objects(), node.sockets());

    let page = fs::read_to_string(format!("{CHECKOUT}/docs/quick-start.md")).unwrap();
    let steps = steps(&page);
    let mut script = String::from("PATH=$PWD/bin:$PATH\n");
    for (index, step) in steps.iter().enumerate() {
        write!(script, "exec >output-{index}\n{}", step.commands).unwrap();
    }
    let shell = Command::new("bash")
        .args(["-euxo", "pipefail", "-c", &script])
        .current_dir(node.rig.path(""))
        .envs([("CHECKOUT", CHECKOUT), ("BINARY", &binary())])
        .output()
        .unwrap();
    if !shell.status.success() {
        // A release that stayed would compete with the daemons of the later tests.
        let uninstall = ["helm", "uninstall", "devplugd", "-n", "kube-system"];
        let _ = Command::new(format!("{CHECKOUT}/tests/lab/tool")).args(uninstall).output();
        panic!("{}", String::from_utf8_lossy(&shell.stderr));
    }

    for (index, step) in steps.iter().enumerate() {
        let Some(shown) = step.output else { continue };
        let printed = fs::read_to_string(node.rig.path(format!("output-{index}"))).unwrap();
        assert_eq!(words(&printed), words(shown), "{}printed:\n{printed}", step.commands);
    }
    assert!(steps.iter().any(|step| step.output == Some("opened /dev/fuse\n")));
    eventually_eq(0, || node.counts("example.com/fuse").1);
    eventually_eq(objects_before, objects);
    assert!(node.sockets().iter().all(|socket| sockets_before.contains(socket)));
}
