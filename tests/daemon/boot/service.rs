use std::fs;
use std::path::PathBuf;

use devplug_testkit::dra::ApiServer;
use devplug_testkit::{Daemon, Signal, beside, eventually, eventually_eq, put};
use serde_json::json;

use crate::*;

const UNIT: &str = "devplugd-boot.default.service";
const INSTALLED: &str = "installed the boot service";
const REGISTERED: &str = "registered with the kubelet";

fn unit_dir(rig: &Rig) -> PathBuf {
    rig.path("host/etc/systemd/system")
}

fn unit(rig: &Rig) -> String {
    fs::read_to_string(unit_dir(rig).join("multi-user.target.wants").join(UNIT)).unwrap_or_default()
}

/// Returns the program of each copy of an image.
fn programs(rig: &Rig) -> Vec<String> {
    let dir = rig.path("state/default/boot-service");
    let read = |name: &String| fs::read_to_string(dir.join(name).join("usr/bin/devplugd")).ok();
    file_names(&dir).iter().filter_map(read).collect()
}

/// Starts the daemon of a pod with `bootService`. The pod's UID is also the text of its program.
fn pod(rig: &Rig, uid: &str, args: &[&str]) -> Daemon {
    put(&rig.path(format!("{uid}/usr/bin/devplugd")), uid);
    fs::create_dir_all(rig.path(format!("kubelet/pods/{uid}"))).unwrap();
    let mounts = json!([
        { "path": "/data/100% \"state\"", "mountPath": rig.path("state/default"), "readOnly": false },
        { "path": "/run/$a b", "mountPath": "/a", "readOnly": true },
    ]);
    let pod = json!({
        "namespace": "n", "daemonSet": "d", "mounts": mounts, "capabilities": [], "image": rig.path(uid),
    });
    let mut command =
        rig.command(&[&["run", "--log-format=json", "--log-level=debug"], args].concat());
    command.env("DEVPLUGD_POD_UID", uid).env("DEVPLUGD_BOOT_SERVICE", pod.to_string());
    command.env("ODD", "a\nExecStartPre=/x %h \\");
    Daemon::start(command)
}

/// Installs the service from a pod that then stops, as for a reboot.
fn install(rig: &Rig) {
    let mut kubelet = rig.kubelet();
    pod(rig, "one", &[]).expect_count(INSTALLED, 1);
    eventually_eq(true, || rig.path("state/default/boot-service/installed.json").exists());
    kubelet.stop();
}

fn doctor(rig: &Rig) -> String {
    let report: Value = serde_json::from_str(&rig.run(&["doctor", "--json"]).stdout).unwrap();
    let mut all = report["findings"].as_array().unwrap().iter();
    let finding = all.find(|one| one["check"] == "reboot").unwrap();
    format!("{}: {}", finding["severity"].as_str().unwrap(), finding["message"].as_str().unwrap())
}

#[test]
fn the_unit_has_the_pods_mounts_and_environment_as_text() {
    let rig = rig_with_vfs("");
    put(&unit_dir(&rig).join("k3s-edge.service"), "");
    install(&rig);
    let unit = unit(&rig);
    for line in [
        r#"Environment="ODD=a\x0aExecStartPre=/x %%h \\""#,
        r#"BindReadOnlyPaths="-/run/$a b":"/a":rbind"#,
        r#"ExecStart=/usr/bin/devplugd "run" "--log-format=json" "--log-level=debug" "--until-pod=10m""#,
        "CapabilityBoundingSet=",
    ] {
        assert!(unit.lines().any(|one| one == line), "{line}\n{unit}");
    }
    assert!(unit.contains("\nRootDirectory=/data/100%% \"state\"/boot-service/image-"), "{unit}");
    assert!(unit.contains(" k3s-edge.service ") && !unit.contains("POD_UID"), "{unit}");
    let mkdir = fs::read_to_string(unit_dir(&rig).join("devplugd-boot.default.mkdir.service"));
    assert!(mkdir.unwrap().ends_with("mkdir -p /run \"/run/$$a b\"\n"));
}

#[test]
fn the_service_has_the_image_of_the_pod_that_serves_and_never_one_that_is_not_ready() {
    let rig = rig_with_vfs("");
    let (_kubelet, old) = (rig.kubelet(), pod(&rig, "one", &[]));
    old.expect_count(INSTALLED, 1);
    let waiting = sriov(&format!("wait_for = \"$RIG/ready\"\n{}", entry(VFS, "sriov", "")));
    let mut new = pod(&rig, "two", &[&rig.other_config("new.toml", &waiting)]);
    new.expect_log("standing by", "reason", "until our backends have scanned");
    old.await_scans("sriov");
    assert_eq!(programs(&rig), ["one"]);
    put(&rig.path("ready"), "");
    eventually_eq(["two"], || programs(&rig));
    new.stop(Signal::SIGKILL);
    eventually_eq(["one"], || programs(&rig));
}

#[test]
fn the_service_serves_the_last_good_config_until_any_pod_takes_over_with_no_gap() {
    for is_config_bad in [false, true] {
        let rig = rig_with_vfs("");
        install(&rig);
        if is_config_bad {
            rig.config("[backend.sriov]\ntimeut = 1");
        }
        // The pod's rank is from before the service's start.
        let mut service = rig.daemon_with(&["--until-pod=1h", "--config=/absent"]);
        let kubelet = rig.kubelet();
        kubelet.expect(VFS, BOTH);
        let admit = || {
            kubelet.admit("pod", VFS, 1).unwrap();
            kubelet.end("pod");
        };
        let pod = pod(&rig, "one", &[]);
        beside(1, admit, || assert!(service.wait().success()));
        pod.expect_count(REGISTERED, 1);
        assert!(service.records("").iter().all(|one| one["level"] != "ERROR"), "{}", service.log());
        assert_eq!((kubelet.reaches(VFS), kubelet.seen(VFS).stops), (true, 0));

        // A service that starts late takes nothing from the pod.
        let mut late = rig.daemon_with(&["--until-pod=1h"]);
        if !is_config_bad {
            assert!(late.wait().success());
            assert!(late.records("serving").is_empty());
        }
    }
}

#[test]
fn a_pod_that_stops_removes_the_service_only_if_its_daemon_set_is_known_to_be_gone() {
    let rig = rig_with_vfs("");
    let (_kubelet, api) = (rig.kubelet(), ApiServer::start());
    let relay = rig.relay(api.port);
    let is_installed_after_a_stop = || {
        let mut pod = pod(&rig, "one", &[]);
        pod.expect_count(REGISTERED, 1);
        eventually_eq(true, || rig.path("state/default/boot-service/installed.json").exists());
        assert!(pod.stop(Signal::SIGTERM).success());
        !unit(&rig).is_empty()
    };
    assert!(is_installed_after_a_stop());
    api.uninstall();
    relay.set_down(true);
    assert!(is_installed_after_a_stop());
    relay.set_down(false);
    assert!(!is_installed_after_a_stop());
    assert_eq!(file_names(&unit_dir(&rig)), ["multi-user.target.wants"]);
    assert!(!rig.path("state/default/boot-service").exists());
}

#[test]
fn a_service_whose_pod_never_comes_back_removes_itself() {
    let rig = rig_with_vfs("");
    install(&rig);
    let mut service = rig.daemon_with(&["--until-pod=1ms"]);
    // The pod still exists, however long the API server is away.
    (0..25).for_each(|_| service.await_scans("sriov"));
    assert!(!unit(&rig).is_empty());
    fs::remove_dir(rig.path("kubelet/pods/one")).unwrap();
    assert!(service.wait().success());
    assert_eq!((unit(&rig), programs(&rig).len()), (String::new(), 0));
}

#[test]
fn cleaning_ends_a_service_that_runs_and_leaves_nothing() {
    let rig = rig_with_vfs("");
    install(&rig);
    let (kubelet, mut service) = (rig.kubelet(), rig.daemon_with(&["--until-pod=1h"]));
    kubelet.expect(VFS, BOTH);
    let mut clean = rig.command(&["clean", "--wait"]);
    clean.stdout(std::process::Stdio::null());
    let _clean = Daemon::start(clean);
    assert!(service.wait().success());
    eventually_eq(false, || rig.path("state/default").exists());
    assert_eq!(file_names(&unit_dir(&rig)), ["multi-user.target.wants"]);
}

#[test]
fn doctor_says_whether_pods_would_survive_a_reboot() {
    let rig = rig_with_vfs("");
    let expect = |start: &str, rest: &str| {
        eventually(rest, || {
            Some(doctor(&rig))
                .filter(|one| one.starts_with(start) && one.contains(rest))
                .ok_or_else(|| doctor(&rig))
        });
    };
    expect("warning: pods with devices would fail", "no daemon starts before the kubelet");
    install(&rig);
    expect("warning: pods may fail", "none of this node's units");
    put(&unit_dir(&rig).join("multi-user.target.wants/rke2-agent.service"), "");
    expect("ok: pods would survive", "has had no boot yet");

    let record = rig.path("state/default/boot-service/installed.json");
    let mut installed: Value = serde_json::from_slice(&fs::read(&record).unwrap()).unwrap();
    installed["first_boot"] = json!("an earlier one");
    put(&record, installed.to_string());
    expect("warning: pods with devices would fail", "did not start in this boot");
    let _service = rig.daemon_with(&["--until-pod=1h"]);
    expect("ok: pods would survive", "as it did in this boot");
    fs::remove_file(unit_dir(&rig).join(UNIT)).unwrap();
    expect("warning: pods with devices would fail", "is missing");

    rig.config(&sriov(&(entry(VFS, "sriov", "via = \"dra\"") + "[dra]\ndriver = \"d.io\"")));
    expect("ok: pods would survive", "claims wait");
}
