//! These tests use the commands and the metrics in the chart's own pod.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::node::{Node, VFS, vf_config};
use crate::release::Release;

#[test]
fn a_pod_explains_itself_and_its_successor_gets_its_cordons_and_its_port() {
    let node = Node::with_vfs("");
    let config = vf_config(VFS, "[metrics]\nlisten = 9420");
    let mut release = Release::new(&node, "observed").with_made_up_sysfs(true).install(&config);
    node.expect(VFS, 2, 2);
    node.hold("holder");
    assert!(release.exec(&["status"]).contains("default/holder"));
    let findings = release.exec(&["doctor"]);
    let mut fixes = findings.lines().filter(|line| line.contains("fix:"));
    assert!(fixes.all(|line| line.contains("bootService")), "{findings}");
    release.exec(&["cordon", "0000:3b:02.1", "--reason=spare"]);

    release.await_available();
    release.values["image"]["repository"] = json!("localhost/devplugd-next");
    release.upgrade();
    release.await_rollout();
    node.expect(VFS, 2, 1);
    // The API takes no endpoint on the loopback, which is the only address of the lab's node.
    let (service, pod) = (&release.get("services")[0]["spec"], release.pod());
    let mut selector = service["selector"].as_object().unwrap().iter();
    assert!(selector.all(|(key, value)| pod["metadata"]["labels"][key] == *value));
    let url = format!("http://127.0.0.1:{}/metrics", service["ports"][0]["targetPort"]);
    let metrics = node.lab(&["exec", "busybox", "wget", "-qO-", &url]) + "\n";
    assert!(
        metrics.contains(r#"health="cordoned"} 1"#) && metrics.contains(r#"holder_pod="holder""#)
    );

    let mut lint = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/lab/tool"));
    let mut lint =
        lint.args(["promtool", "check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    lint.stdin.take().unwrap().write_all(metrics.as_bytes()).unwrap();
    assert!(lint.wait().unwrap().success());
}
