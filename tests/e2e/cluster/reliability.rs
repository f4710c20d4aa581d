//! These tests cover the ways of losing a registration that depend on what the real kubelet does.

use std::fs;
use std::process::Command;

use devplug_testkit::{Daemon, OtherPlugin, Signal, entry, eventually_eq, put};
use serde_json::json;

use crate::kubelet_log::KubeletLog;
use crate::node::{Node, QUICK, VFS, binary, container, vf_config};

const REGISTERED: &str = "registered with the kubelet";
const SECOND: &str = "0000:3b:02.1";

fn start(node: &Node) -> Daemon {
    let daemon = node.rig.daemon();
    daemon.expect_count(REGISTERED, 1);
    node.expect(VFS, 2, 2);
    daemon
}

/// Starts another daemon, which serves only the second VF.
fn start_another(node: &Node, instance: &str) -> Daemon {
    let config = node.rig.other_config("other.toml", &vf_config(VFS, "match.vf_index = 1"));
    let daemon = node.rig.daemon_with(&[&config, "--instance", instance]);
    daemon.expect_count(REGISTERED, 1);
    node.expect(VFS, 1, 1);
    daemon
}

#[test]
fn a_deleted_socket_and_a_killed_or_frozen_kubelet_are_healed() {
    let node = Node::with_vfs("");
    let daemon = start(&node);
    node.sockets().iter().for_each(|socket| drop(fs::remove_file(socket)));
    daemon.expect_log("lost the kubelet", "cause", "our socket was deleted");
    node.admit("after-deletion");

    node.lab(&["restart-kubelet", "KILL"]);
    daemon.expect_count(REGISTERED, 3);
    daemon.expect_log("lost the kubelet", "cause", "the kubelet stopped or restarted");

    let signal = |name: &str| {
        node.lab(&["exec", "sh", "-c", &format!("kill -{name} $(cat /run/kubelet.pid)")])
    };
    signal("STOP");
    node.sockets().iter().for_each(|socket| drop(fs::remove_file(socket)));
    daemon.expect_log("cannot register", "cause", "opened no stream");
    signal("CONT");
    daemon.expect_count(REGISTERED, 4);
    node.admit("after-freeze");
    assert_eq!(node.sockets().len(), 1);
}

#[test]
fn a_handover_to_another_config_and_a_fall_back_each_take_one_registration() {
    let node = Node::with_vfs("");
    let mut old = start(&node);
    let log = KubeletLog::from_now();
    let mut new = start_another(&node, "default");
    assert_eq!((node.admit("from-new").as_str(), log.teardowns()), (SECOND, 0));
    new.stop(Signal::SIGKILL);
    node.expect(VFS, 2, 2);
    node.admit("from-old");
    node.delete_pods();

    let new = start_another(&node, "default");
    old.stop(Signal::SIGTERM);
    assert_eq!(node.admit("after-exit"), SECOND);
    assert_eq!([&old, &new].map(|daemon| daemon.records(REGISTERED).len()), [2, 1]);
}

#[test]
fn with_one_config_the_kubelet_stops_nothing_in_a_handover_and_still_notices_the_end() {
    let node = Node::with_vfs("");
    let mut old = start(&node);
    let log = KubeletLog::from_now();
    let mut new = start(&node);
    old.stop(Signal::SIGTERM);
    node.admit("from-new");
    assert_eq!(log.teardowns(), 0);
    new.stop(Signal::SIGKILL);
    node.expect(VFS, 2, 0);
    assert_eq!(log.teardowns(), 1);
}

#[test]
fn with_the_bridge_off_a_handover_has_one_gap_and_no_failed_registration() {
    let node = Node::with_vfs("");
    let old = node.rig.daemon_with(&["--bridge=false"]);
    old.expect_count(REGISTERED, 1);
    node.expect(VFS, 2, 2);
    let log = KubeletLog::from_now();
    let _new = start(&node);
    node.admit("from-new");
    assert_eq!((log.teardowns(), log.count("this is no fault")), (1, 0));
}

#[test]
fn the_kubelet_stops_nothing_in_a_swap_from_another_plugin_or_back() {
    let node = Node::with_vfs("");
    let start_other = || {
        let socket = "/var/lib/kubelet/device-plugins/example.com_vf.sock";
        OtherPlugin::start(socket.as_ref(), VFS, &["0000:3b:02.0", SECOND])
    };
    let other = start_other();
    node.expect(VFS, 2, 2);
    node.hold("holder");
    let log = KubeletLog::from_now();
    let mut daemon = start(&node);
    eventually_eq(1, || log.count("this is no fault"));
    drop(other);
    daemon.expect_count(REGISTERED, 2);
    node.admit("from-devplugd");

    let _other = start_other();
    daemon.await_scans("sriov");
    daemon.stop(Signal::SIGTERM);
    assert_eq!(node.output("from-other", json!({ VFS: 1 }), "echo $PLUGIN"), "other");
    assert_eq!((node.pod("holder", "{.status.phase}").as_str(), log.teardowns()), ("Running", 0));
    // The kubelet will not notice this plugin's exit, and would keep its devices for later tests.
    start(&node).stop(Signal::SIGTERM);
    node.expect(VFS, 2, 0);
}

#[test]
fn a_frozen_incumbent_is_passed_and_its_waking_is_healed() {
    let node = Node::with_vfs("");
    let old = start(&node);
    old.process().freeze();
    let new = start_another(&node, "default");
    assert_eq!(node.admit("while-frozen"), SECOND);
    old.process().signal(Signal::SIGCONT);
    old.expect_log("standing by", "reason", "newer");
    eventually_eq(true, || new.records(REGISTERED).len() > 1);
    assert_eq!(node.admit("after-waking"), SECOND);
}

/// The kubelet gives no sign: the daemon's stream stays open while the resource is stopped.
#[test]
fn a_rival_that_comes_and_goes_is_noticed_through_pod_resources() {
    let node = Node::with_vfs("match.vf_index = 0\nreplicas = 2");
    let daemon = start(&node);
    let mut rival = start_another(&node, "rival");
    daemon.expect_log("another plugin claims this name", "resource", VFS);
    rival.stop(Signal::SIGTERM);
    daemon.expect_count(REGISTERED, 2);
    node.expect(VFS, 2, 2);
    assert_eq!(node.admit("afterwards"), "0000:3b:02.0");
}

#[test]
fn a_renamed_resource_drains_and_its_device_is_never_granted_twice() {
    const NEW: &str = "example.com/renamed";
    let node = Node::with_vfs("cdi = true");
    let mut daemon = start(&node);
    node.hold("holder");
    node.rig.config(&vf_config(NEW, ""));
    node.expect(NEW, 1, 1);
    node.expect(VFS, 1, 1);
    daemon.stop(Signal::SIGKILL);
    node.lab(&["stop-kubelet"]);
    let daemon = node.rig.daemon();
    daemon.expect_count("waiting for the kubelet", 2);
    node.lab(&["start-kubelet"]);
    daemon.expect_count(REGISTERED, 2);
    assert_eq!(
        node.output("other", json!({ NEW: 1 }), "echo $PCIDEVICE_EXAMPLE_COM_RENAMED"),
        SECOND
    );
    assert_eq!(
        (node.pod("holder", "{.status.phase}").as_str(), node.counts(NEW)),
        ("Running", (1, 1))
    );
    node.delete_pods();
    node.expect(NEW, 2, 2);
    eventually_eq(1, || node.sockets().len());
}

#[test]
fn a_daemon_whose_mount_of_the_plugin_directory_is_dead_exits_1() {
    for replace in ["rm -r \"$1\"", "mv \"$1\" \"$1.old\""] {
        let node = Node::with_vfs("");
        let (host, mounted) = (node.rig.path("original"), node.rig.path("mounted"));
        [&host, &mounted].iter().for_each(|dir| fs::create_dir(dir).unwrap());
        let run = node.rig.command(&[
            "run",
            "--log-format=json",
            "--plugin-dir",
            mounted.to_str().unwrap(),
        ]);
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "sh",
            "-c",
            "mount --bind \"$1\" \"$2\" && shift 2 && exec \"$@\"",
            "sh",
        ]);
        command.args([&host, &mounted]).arg(run.get_program()).args(run.get_args());
        command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut daemon = Daemon::start(command);
        daemon.expect_count("waiting for the kubelet", 1);
        node.lab(&[
            "exec",
            "sh",
            "-c",
            &format!("{replace} && mkdir \"$1\""),
            "sh",
            host.to_str().unwrap(),
        ]);
        assert_eq!(daemon.wait().code(), Some(1));
        daemon.expect_log("cannot go on", "error", "must be mounted afresh");
    }
}

/// The daemons are pods here, with no capabilities and a read-only root. They use the host's
/// libraries, because this suite has no image of the daemon.
#[test]
fn an_old_pod_whose_container_restarts_does_not_take_over_again() {
    let node = Node::with_vfs("");
    node.rig.other_config("new.toml", &vf_config(VFS, "match.vf_index = 1"));
    let start_pod = |name: &str, config: &str| {
        put(&node.rig.path(format!("{name}.log")), "");
        let script = format!(
            "/devplugd run --config /rig/{config} --sysfs-root /rig/sys --state-dir /rig/state 2>>/rig/{name}.log &
             until rm /rig/{name}.crash 2>/dev/null; do sleep 0.1; done"
        );
        let (rig, binary) = (node.rig.path("").display().to_string(), binary());
        let paths = [
            ("/rig", rig.as_str()),
            ("/devplugd", &binary),
            ("/lib", "/lib"),
            ("/lib64", "/lib64"),
        ]
        .into_iter();
        let paths = paths.chain(
            ["/var/lib/kubelet/device-plugins", "/var/lib/kubelet/pod-resources"]
                .map(|path| (path, path)),
        );
        let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
        for (n, (inside, host)) in paths.enumerate() {
            mounts.push(json!({ "name": format!("v{n}"), "mountPath": inside }));
            volumes.push(json!({ "name": format!("v{n}"), "hostPath": { "path": host } }));
        }
        let mut main = container("main", json!({}), &script);
        main["volumeMounts"] = json!(mounts);
        main["securityContext"] =
            json!({ "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] } });
        node.create(name, json!({ "hostNetwork": true, "containers": [main], "volumes": volumes }));
    };
    let count = |name: &str, text: &str| {
        fs::read_to_string(node.rig.path(format!("{name}.log"))).unwrap().matches(text).count()
    };
    start_pod("old", "config.toml");
    eventually_eq(1, || count("old", REGISTERED));
    start_pod("new", "new.toml");
    eventually_eq(1, || count("new", REGISTERED));
    put(&node.rig.path("old.crash"), "");
    eventually_eq(2, || count("old", "a newer daemon serves"));
    assert_eq!(node.admit("pod"), SECOND);
    assert_eq!([count("old", REGISTERED), count("new", REGISTERED)], [1, 1]);
}

#[test]
fn a_pod_with_another_plugins_id_keeps_its_device_to_itself_across_the_swap() {
    const CARDS: &str = "example.com/card";
    let node = Node::new(&[]);
    for (address, group) in [("0000:65:00.0", 65), ("0000:66:00.0", 66)] {
        node.rig.tree.pci(address, (0x10de, 0x2204), 0x03_0000, 0);
        node.rig.tree.group(address, group);
        node.rig.tree.bind(address, Some("vfio-pci"));
    }
    node.lab(&["exec", "mkdir", "-p", "/dev/vfio"]);
    ["vfio", "65", "66"].iter().for_each(|name| node.mknod(&format!("/dev/vfio/{name}"), "1:3"));
    node.rig.config(&format!("[backend.vfio]\n{QUICK}\n{}", entry(CARDS, "vfio", "")));
    let socket = "/var/lib/kubelet/device-plugins/kubevirt-card.sock".as_ref();
    let other = OtherPlugin::granting(socket, CARDS, &["65"], &["/dev/vfio/vfio", "/dev/vfio/65"]);
    node.expect(CARDS, 1, 1);
    let seen = node.observe(json!({ CARDS: 1 }), "ls /dev/vfio | xargs");
    eventually_eq("65 vfio\n", seen);

    let daemon = node.rig.daemon();
    daemon.expect_log(REGISTERED, "resource", CARDS);
    drop(other);
    node.expect(CARDS, 2, 2);
    let registrations = daemon.records(REGISTERED).len();
    node.lab(&["restart-kubelet", "KILL"]);
    eventually_eq(true, || daemon.records(REGISTERED).len() > registrations);
    node.expect(CARDS, 2, 2);
    assert_eq!(node.output("second", json!({ CARDS: 1 }), "ls /dev/vfio | xargs"), "66 vfio");
    node.restart_observer();
    eventually_eq("65 vfio\n65 vfio\n", seen);
    node.expect(CARDS, 2, 2);
}
