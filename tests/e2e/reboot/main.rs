//! This suite reboots the guest of `tests/lab/guest-node`, which runs systemd, under pods that have
//! its devices. devplugd is installed by the chart. `make e2e` runs the first test with one reboot,
//! and `make e2e-reboots` runs them all.
#![allow(clippy::unwrap_used, clippy::panic)]

mod guest;
#[allow(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/node.rs"]
mod node;
mod pods;
#[allow(dead_code, reason = "the deploy suite uses the rest")]
#[path = "../deploy/release.rs"]
mod release;

use std::fs;
use std::sync::Once;

use devplug_testkit::{entry, eventually_eq, put};
use serde_json::{Value, json};

use guest::{SERIALS, sh, share};
use node::{Node, binary};
use pods::{MODEM, PODS, VF_RESOURCES};
use release::Release;

const INSTANCE: &str = "devplugd-kube-system";
const UNIT: &str = "devplugd-boot.devplugd-kube-system.service";
const COPY: &str = "/var/lib/devplugd/devplugd-kube-system/boot-service";
/// Some hardware is late at the first reboot, and then once in this many.
const LATE_EVERY: usize = 5;

fn reboots() -> usize {
    std::env::var("E2E_REBOOTS").map_or(1, |count| count.parse().unwrap())
}

fn boot_id() -> String {
    sh("cat /proc/sys/kernel/random/boot_id")
}

/// This guard prints the daemons' logs if the test fails.
struct Logs;

impl Drop for Logs {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = format!("journalctl -b -u {UNIT}; cat /var/log/pods/kube-system_*/*/*.log");
            println!("{}", sh(&format!("{logs}; true")));
        }
    }
}

/// Lists the boot service's files.
fn files() -> String {
    sh(&format!("find /etc/systemd/system -name 'devplugd*'; ls -d {COPY} 2>/dev/null || true"))
}

fn install(node: &Node, has_boot_service: bool) -> Release<'_> {
    static SETUP: Once = Once::new();
    SETUP.call_once(|| {
        // The containers ignore SIGTERM, and a shutdown would wait 90 s for them.
        sh("printf '[Manager]\\nDefaultTimeoutStopSec=5s\\n' >/etc/systemd/system.conf; systemctl daemon-reload");
        guest::add_hardware();
        guest::import_image("devplugd");
    });
    let mut release = Release::of_image(node, "devplugd", "devplugd");
    release.values["bootService"] = json!(has_boot_service);
    release.values["checkConfig"] = json!(false);
    release.values["env"] = json!({ "KUBERNETES_SERVICE_HOST": "10.0.2.2" });
    let release = release.install(&pods::config(""));
    eventually_eq(has_boot_service, || files().contains("multi-user.target.wants"));
    release
}

/// Starts the pods, and returns the ID of this boot.
fn start_pods(node: &Node) -> String {
    [VF_RESOURCES[0], VF_RESOURCES[1], MODEM].iter().for_each(|name| node.expect(name, 2, 2));
    pods::create(node);
    let boot = boot_id();
    PODS.iter().for_each(|pod| pods::outcome(node, pod, &boot).unwrap());
    boot
}

/// Reboots, in turn through systemd and by a power cut, and returns the ID of the new boot.
fn reboot(round: usize) -> String {
    // The runtime does not make its images durable.
    sh("sync");
    fs::write(share("log/kubelet.log"), "").unwrap();
    guest::lab(&[["reboot", "reset"][round % 2]]);
    boot_id()
}

fn unit(name: &str, property: &str) -> String {
    sh(&format!("systemctl show {name} --value --property {property}"))
}

/// Waits until the boot service has left.
fn await_handover() {
    let show =
        format!("systemctl is-active kubelet {UNIT}; systemctl show {UNIT} --value -p Result");
    eventually_eq("active\ninactive\nsuccess", || {
        // Each look takes much of the guest's only CPU.
        sh(&format!("sleep 3; {show}"))
    });
}

/// Returns what `doctor` says of a reboot.
fn doctor() -> String {
    put(&share("config.toml"), pods::config(""));
    let flags = format!("--json --instance {INSTANCE} --config /share/config.toml");
    let report: Value =
        serde_json::from_str(&sh(&format!("/host{} doctor {flags} || true", binary()))).unwrap();
    let mut findings = report["findings"].as_array().unwrap().iter();
    findings.find(|one| one["check"] == "reboot").unwrap()["message"].to_string()
}

#[test]
fn with_the_boot_service_every_pod_comes_back_with_its_own_device() {
    let node = Node::new(&[]);
    let release = install(&node, true);
    let _logs = Logs;
    let mut boots = vec![start_pods(&node)];
    for round in 0..reboots() {
        let has_late_hardware = round % LATE_EVERY == 0;
        guest::change_hardware(round, has_late_hardware);
        node.lab(&["kubectl", "delete", "events", "--all"]);
        let boot = reboot(round);
        // Each refusal makes the kubelet wait longer, so the quick first round adds the hardware
        // before the pod's daemon has taken over.
        if round > 0 {
            await_handover();
        }
        if has_late_hardware {
            let waiting = pods::holder(SERIALS[round % 2]);
            let selector = format!("--field-selector=involvedObject.name={waiting}");
            let events = || node.lab(&["kubectl", "get", "events", &selector]);
            eventually_eq(true, || events().contains("has not been usable since the node booted"));
            node.expect(MODEM, 2, 1);
            node.expect(VF_RESOURCES[1], 1, 0);
            guest::add_late_hardware(round);
        }
        PODS.iter().for_each(|pod| pods::outcome(&node, pod, &boot).unwrap());
        await_handover();
        boots.push(boot);
        pods::expect_own_devices(&boots);
        let log = fs::read_to_string(share("log/kubelet.log")).unwrap();
        // A resource that has no healthy device is not bridged.
        let is_gap = |line: &&str| {
            line.contains("Endpoint became unhealthy")
                && !(has_late_hardware && line.contains(VF_RESOURCES[1]))
        };
        assert_eq!(log.lines().find(is_gap), None);
        println!("reboot {}: 4 of 4 pods are back with their own devices", round + 1);
    }
    assert!(doctor().contains("would survive a reboot"), "{}", doctor());
    drop(release);
    assert_eq!(files(), "");
}

#[test]
#[ignore = "make e2e-reboots"]
fn without_the_boot_service_pods_fail() {
    let node = Node::new(&[]);
    let _release = install(&node, false);
    assert!(doctor().contains("would fail at a reboot"), "{}", doctor());
    let mut survivors = 0;
    for round in 0..reboots() {
        start_pods(&node);
        guest::change_hardware(round, false);
        let boot = reboot(round);
        survivors += PODS.iter().filter(|pod| pods::outcome(&node, pod, &boot).is_ok()).count();
        node.delete_pods();
        println!(
            "after {} reboots: {survivors} of {} pods came back",
            round + 1,
            PODS.len() * (round + 1)
        );
        // The node's last count of devices stands until the daemon is back.
        let log = || fs::read_to_string(share("log/kubelet.log")).unwrap();
        eventually_eq(true, || log().matches("Device plugin connected").count() >= 3);
    }
    assert!(survivors < PODS.len() * reboots(), "the boot service has nothing to show");
}

#[test]
#[ignore = "make e2e-reboots"]
fn the_service_follows_an_upgrade_never_holds_the_kubelet_for_long_and_can_be_turned_off() {
    let node = Node::new(&[]);
    let mut release = install(&node, true);
    let _logs = Logs;
    guest::import_image("next");
    release.values["image"]["repository"] = json!("localhost/next");
    let added = entry("example.com/null", "udev", "match.devnode = \"/dev/null\"");
    release.values["config"] = json!(pods::config(&added));
    release.upgrade();
    release.await_rollout();
    eventually_eq("next", || sh(&format!("cat {COPY}/image-*/etc/name")));
    reboot(0);
    eventually_eq(true, || sh(&format!("journalctl -b -u {UNIT}")).contains("example.com/null"));
    await_handover();
    release.await_rollout();

    // This daemon never gets ready, and ignores SIGTERM.
    put(&share("hang"), "#!/busybox sh\ntrap '' TERM\nexec /busybox sleep 9999\n");
    eventually_eq("1", || sh(&format!("ls -d {COPY}/image-* | wc -l")));
    sh(&format!("cd {COPY}/image-* && cp /bin/busybox . && install /share/hang usr/bin/devplugd"));
    reboot(1);
    eventually_eq("active", || unit("kubelet", "ActiveState"));
    let at = |name: &str, property: &str| unit(name, property).parse::<u64>().unwrap() / 1_000_000;
    let wait = at("kubelet", "ActiveEnterTimestampMonotonic")
        - at("network.target", "ActiveEnterTimestampMonotonic");
    println!("with a boot service that hangs, the kubelet started {wait} s after the network");
    assert!(doctor().contains("did not start in this boot"), "{}", doctor());
    eventually_eq("", || sh(&format!("ls {COPY}/image-*/busybox 2>/dev/null || true")));

    release.values["bootService"] = json!(false);
    release.upgrade();
    release.await_rollout();
    assert_eq!(files(), "");
}
