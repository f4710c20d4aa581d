use std::fs;
use std::os::unix::fs::symlink;

use devplug_testkit::{Signal, eventually_eq, put};

use crate::*;

const FUSE: &str = "example.com/fuse";
const NEW: &str = "example.com/new";

fn udev(options: &str) -> String {
    format!("[backend.udev]\n{options}\n{}", entry(FUSE, "udev", "match.devnode = \"/dev/fuse\""))
}

#[test]
fn a_change_disturbs_only_what_it_touches() {
    let rig = rig_with_vfs("");
    rig.tree.node(None, "misc", "fuse", "10:229");
    let first = entry(VFS, "sriov", "match.vf_index = 0");
    let (kubelet, daemon) = (rig.config(&sriov(&first)).kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0");
    let sriov_worker = daemon.worker("sriov");

    let both = sriov(&(first + &entry(NEW, "sriov", "")));
    rig.config(&(both.clone() + &udev("")));
    kubelet.expect(NEW, "0000:3b:02.1");
    kubelet.expect(FUSE, "fuse");
    let udev_worker = daemon.worker("udev");

    rig.config(&(both.clone() + &udev("group = [\"drm\"]")));
    eventually_eq(false, || udev_worker.is_alive());
    let udev_worker = daemon.worker("udev");

    rig.config(&both);
    eventually_eq((0, false), || (kubelet.seen(FUSE).streams, udev_worker.is_alive()));
    assert_eq!(daemon.worker("sriov"), sriov_worker);
    for resource in [VFS, NEW, FUSE] {
        assert_eq!(
            (kubelet.seen(resource).registrations, kubelet.seen(resource).lists),
            (1, 1),
            "{resource}"
        );
    }
}

#[test]
fn a_configmaps_symlink_swap_is_followed() {
    let rig = rig_with_vfs("");
    let swap = |version: &str, rest: &str| {
        put(&rig.path(format!("map/{version}/config.toml")), sriov(&entry(VFS, "sriov", rest)));
        symlink(version, rig.path("map/..data_tmp")).unwrap();
        fs::rename(rig.path("map/..data_tmp"), rig.path("map/..data")).unwrap();
    };
    swap("..1", "");
    symlink("..data/config.toml", rig.path("map/config.toml")).unwrap();
    let (kubelet, _daemon) = (
        rig.kubelet(),
        rig.daemon_with(&["--config", rig.path("map/config.toml").to_str().unwrap()]),
    );
    kubelet.expect(VFS, BOTH);
    swap("..2", "match.vf_index = 1");
    kubelet.expect(VFS, "0000:3b:02.1");
}

#[test]
fn a_bad_or_missing_file_changes_nothing_and_sighup_is_answered() {
    let rig = rig_with_vfs("");
    let good = fs::read_to_string(rig.path("config.toml")).unwrap();
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    daemon.process().signal(Signal::SIGHUP);
    daemon.expect_count("the config is unchanged", 1);

    rig.config(&format!("{good}replica = 2"));
    daemon.expect_log("unknown key `replica`", "help", "`replicas`");
    fs::remove_file(rig.path("config.toml")).unwrap();
    daemon.expect_count("cannot read the config", 1);
    daemon.await_scans("sriov");
    assert_eq!((daemon.records("the config is refused").len(), kubelet.seen(VFS).lists), (2, 1));

    rig.config(&format!("{good}match.vf_index = 1"));
    daemon.process().signal(Signal::SIGHUP);
    kubelet.expect(VFS, "0000:3b:02.1");
    assert_eq!(kubelet.seen(VFS).registrations, 1);
}

#[test]
fn a_removed_resource_drains_with_its_health_and_spec_across_a_restart() {
    // This name has another domain, and so another CDI kind.
    const NEW: &str = "example.org/new";
    let rig = rig_with_vfs("cdi = true");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    let specs =
        || file_names(&rig.path("cdi")).iter().filter(|name| name.ends_with(".json")).count();

    rig.config(&sriov(&entry(NEW, "sriov", "")));
    kubelet.expect(NEW, "0000:3b:02.1");
    kubelet.expect(VFS, "0000:3b:02.0");
    assert_eq!((kubelet.seen(VFS).registrations, specs()), (1, 1));

    daemon.stop(Signal::SIGKILL);
    fs::remove_dir_all(rig.path("cdi")).unwrap();
    rig.tree.carrier(PF, "ens1f0", false);
    let _daemon = rig.daemon();
    kubelet.expect(VFS, "0000:3b:02.0!");
    rig.tree.carrier(PF, "ens1f0", true);
    kubelet.expect(VFS, "0000:3b:02.0");
    kubelet.expect(NEW, "0000:3b:02.1");
    assert_eq!(specs(), 1);

    kubelet.end("pod");
    kubelet.expect(NEW, BOTH);
    eventually_eq((0, 1, 0), || (kubelet.seen(VFS).streams, sockets(&rig), specs()));
}

#[test]
fn a_removed_backend_runs_until_its_last_pod_ends() {
    let rig = rig_with_vfs("");
    rig.tree.node(None, "misc", "fuse", "10:229");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    let worker = daemon.worker("sriov");
    rig.config(&udev(""));
    kubelet.expect(FUSE, "fuse");
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0!");
    kubelet.end("pod");
    eventually_eq((0, false), || (kubelet.seen(VFS).streams, worker.is_alive()));
}

#[test]
fn a_removed_resource_stops_granting_even_while_its_worker_is_frozen() {
    let rig = rig_with_vfs("");
    let config = |name: &str| {
        rig.config(&sriov(&format!("timeout = \"24h\"\n{}", entry(name, "sriov", ""))))
    };
    let (kubelet, daemon) = (config(VFS).kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    daemon.worker("sriov").freeze();
    config(NEW);
    kubelet.expect(VFS, "0000:3b:02.0");
    assert_eq!(kubelet.resources(), [VFS], "the new name has had no scan");
}

#[test]
fn changing_the_replicas_only_adds_or_drains_ids() {
    let rig = rig_with_vfs("match.vf_index = 0\nreplicas = 2");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    let expect = |replicas: u32, slots: &[u32]| {
        rig.config(&sriov(&entry(
            VFS,
            "sriov",
            &format!("match.vf_index = 0\nreplicas = {replicas}"),
        )));
        kubelet.expect(
            VFS,
            &slots.iter().map(|n| format!("0000:3b:02.0::{n}")).collect::<Vec<_>>().join(" "),
        );
    };
    expect(4, &[0, 1, 2, 3]);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0::3"]).unwrap();
    expect(2, &[0, 1, 3]);
    expect(1, &[3]);
    kubelet.end("pod");
    kubelet.expect(VFS, "0000:3b:02.0");
    assert_eq!(kubelet.seen(VFS).registrations, 1);
}

#[test]
fn a_name_can_move_to_another_backend_under_a_pod() {
    let rig = rig_with_vfs("");
    rig.tree.node(None, "misc", "fuse", "10:229");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    rig.config(&(sriov(&entry(NEW, "sriov", "")) + &udev("").replace(FUSE, VFS)));
    kubelet.expect(VFS, "0000:3b:02.0! fuse");
    kubelet.expect(NEW, "0000:3b:02.1");
    assert_eq!(
        (kubelet.seen(VFS).streams, kubelet.admit("next", VFS, 1).unwrap().ids),
        (1, vec!["fuse".to_owned()])
    );
}

#[test]
fn a_removed_backend_drains_after_a_restart_though_no_other_can_scan() {
    let rig = rig_with_vfs("");
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    eventually_eq(true, || rig.path("state/default/config.history.json").exists());
    daemon.stop(Signal::SIGTERM);
    let _daemon = rig.config("[backend.nvidia]\ndriver_root = \"$RIG/none\"").daemon();
    kubelet.expect(VFS, "0000:3b:02.0");
}
