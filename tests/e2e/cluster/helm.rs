//! These tests install the chart with `[cluster]`, so that the daemon has only the chart's rights.

use std::process::Command;
use std::sync::Once;
use std::time::Instant;

use devplug_testkit::{entry, eventually_eq};
use serde_json::json;

use crate::fleet::{NAME, kubectl};
use crate::node::{Node, PF, QUICK, VFS, binary};
use crate::release::{CHECKOUT, Release};

const SHARED: &str = "example.com/shared";
/// This makes an image of the binary under test. The deploy suite covers the real image.
const IMAGE: &str = r#"install -D "$1" "$2/usr/bin/devplugd"
ldd "$1" | grep -o '/[^ ]*' | xargs cp --parents -t "$2"
ENTRYPOINT=/usr/bin/devplugd "$3/tests/lab/cluster" image under-test "$2" run"#;

/// Returns a release of the binary under test, whose pod uses the rig's made-up sysfs.
pub fn release_under_test<'a>(node: &'a Node, name: &'a str) -> Release<'a> {
    static IMPORT: Once = Once::new();
    IMPORT.call_once(|| {
        let root = node.rig.path("root");
        run(Command::new("bash").args(["-euc", IMAGE, "-", &binary()]).arg(root).arg(CHECKOUT));
    });
    let mut release = Release::of_image(node, name, "under-test").with_made_up_sysfs(true);
    release.values["checkConfig"] = json!(false);
    release
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy;
    assert!(output.status.success(), "{}{}", text(&output.stdout), text(&output.stderr));
}

#[test]
fn a_pod_may_write_only_our_fields_of_its_own_node() {
    run(&mut Command::new(format!("{CHECKOUT}/tests/lab/policy")));
}

#[test]
fn the_chart_refuses_groups_that_would_cost_a_node_its_devices() {
    run(&mut Command::new(format!("{CHECKOUT}/tests/lab/lookups")));
}

#[test]
fn a_fault_shows_everywhere_and_a_label_moves_the_node_under_a_running_pod() {
    let node = Node::with_vfs("");
    node.delete_events();
    let shared = entry(SHARED, "sriov", "node_selector = \"example.com/pool=dev\"\nreplicas = 4");
    let mut release = release_under_test(&node, "fleet");
    release.values["configFiles"] =
        json!({ "10-dev.toml": shared, "20-all.toml": entry(VFS, "sriov", "expect = 2") });
    release.values["config"] = json!(format!(
        "[cluster]\n[metrics]\nlisten = 9420\n[backend.sriov]\n{QUICK}\ndamping = \"0s\""
    ));
    release.upgrade();
    eventually_eq("true", || node.label("example.com/vf.present"));
    eventually_eq("True", || node.condition()["status"].take());
    node.expect(VFS, 2, 2);
    node.hold("holder");
    let held = node.lab(&[
        "kubectl",
        "exec",
        "holder",
        "--",
        "sh",
        "-c",
        "echo $PCIDEVICE_EXAMPLE_COM_VF",
    ]);
    run(Command::new(format!("{CHECKOUT}/tests/lab/dashboard")).arg("127.0.0.1:9420"));

    let reason = "of example.com/vf: its PF ens1f0 has no carrier";
    let both = format!("0000:3b:02.0, 0000:3b:02.1 {reason}");
    let start = Instant::now();
    node.rig.tree.carrier(PF, "ens1f0", false);
    eventually_eq([format!("DeviceUnhealthy: {held} {reason}")], || node.events("holder"));
    eventually_eq([format!("DeviceUnhealthy: {both}")], || node.events(NAME));
    eventually_eq(&*both, || node.condition()["message"].take());
    eventually_eq(json!(["default/holder"]), || {
        node.node_devices()["status"]["unhealthy"][0]["pods"].take()
    });
    eprintln!("kubectl showed the fault in all four places after {:?}", start.elapsed());
    assert!(kubectl(&["get", "nodedevices"]).contains("example.com/vf=0"));
    assert!(kubectl(&["describe", "pod", "holder"]).contains(reason));
    assert_eq!(kubectl(&["describe", "node", NAME]).matches(reason).count(), 2);

    node.rig.tree.carrier(PF, "ens1f0", true);
    eventually_eq("True", || node.condition()["status"].take());
    eventually_eq("True", || node.node_devices()["status"]["healthy"].take());
    eventually_eq(2, || node.events(NAME).len());

    kubectl(&["label", "node", NAME, "example.com/pool=dev"]);
    node.expect(SHARED, 4, 4);
    eventually_eq("true", || node.label("example.com/shared.present"));
    assert_eq!(
        node.pod("holder", "{.status.phase} {.status.containerStatuses[0].restartCount}"),
        "Running 0"
    );
    node.delete_pods();
    node.expect(SHARED, 8, 8);
    eventually_eq(json!(null), || node.label("example.com/vf.present"));
    assert_eq!(node.events(NAME).len(), 2, "a move is no fault");
    let log = release.log();
    assert!(!log.contains("forbidden") && !log.contains("denied"), "{log}");

    release.values["cleanNodes"] = json!(true);
    release.upgrade();
    eventually_eq([json!(null), json!(null), json!(null)], || {
        [node.label("example.com/shared.present"), node.condition(), node.node_devices()]
    });
    eventually_eq(0, || std::fs::read_dir("/var/lib/devplugd/fleet-kube-system").unwrap().count());
    kubectl(&["label", "node", NAME, "example.com/pool-"]);
}
