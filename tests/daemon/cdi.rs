use std::fs;

use devplug_testkit::{Daemon, Signal, Usb, eventually_eq, put};
use serde_json::json;

use crate::*;

/// Returns the edits that a runtime would find under a CDI name, once the CDI project's own reader
/// has accepted every spec.
pub fn resolve(rig: &Rig, name: &str) -> Option<Value> {
    resolve_with_shared(rig, name).map(|(own, _)| own)
}

/// Returns what [`resolve`] does, and also the edits that the spec adds to all of its devices.
pub fn resolve_with_shared(rig: &Rig, name: &str) -> Option<(Value, Value)> {
    let (kind, device) = name.split_once('=').unwrap();
    let mut found = Vec::new();
    for file in file_names(&rig.path("cdi")).iter().filter(|file| file.ends_with(".json")) {
        let path = rig.path("cdi").join(file);
        // The reader gets a copy, since the daemon may replace or remove the file meanwhile.
        let Ok(bytes) = fs::read(path) else { continue };
        put(&rig.path("copy.json"), &bytes);
        container_device_interface::spec::read_spec(&rig.path("copy.json"), 0).unwrap();
        let spec: Value = serde_json::from_slice(&bytes).unwrap();
        let devices = spec["devices"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|d| spec["kind"] == kind && d["name"] == device);
        found
            .extend(devices.map(|d| (d["containerEdits"].clone(), spec["containerEdits"].clone())));
    }
    assert!(found.len() <= 1, "{name} is ambiguous");
    found.pop()
}

#[test]
fn nodes_and_mounts_go_through_a_spec_that_outlives_the_daemon() {
    let rig = rig_with_vfs(
        "cdi = true\nreplicas = 2\nmounts = [{ host_path = \"/usr/lib\", read_only = true }]",
    );
    rig.tree.bind("0000:3b:02.0", Some("vfio-pci"));
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(4, || kubelet.seen(VFS).healthy().len());
    let grant =
        kubelet.allocate("pod", VFS, &["0000:3b:02.0::0", "0000:3b:02.0::1"]).unwrap().grant;
    assert_eq!((grant.nodes.len(), grant.mounts.len(), grant.cdi_devices.len()), (0, 0, 1));
    assert_eq!(grant.env["PCIDEVICE_EXAMPLE_COM_VF"], "0000:3b:02.0");
    daemon.stop(Signal::SIGTERM);
    let node = |path: &str| json!({ "path": path, "hostPath": path, "permissions": "rw" });
    let mount = json!({ "hostPath": "/usr/lib", "containerPath": "/usr/lib", "options": ["rbind", "rprivate", "ro"] });
    let edits = json!({ "deviceNodes": [node("/dev/vfio/vfio"), node("/dev/vfio/100")], "mounts": [mount] });
    assert_eq!(resolve(&rig, &grant.cdi_devices[0].name), Some(edits));
    assert_eq!(file_names(&rig.path("cdi")).len(), 1);
}

#[test]
fn devices_with_no_nodes_work_and_neither_resources_nor_instances_clash() {
    let rig = rig_with_vfs("");
    let config = |instance: &str, names: [&str; 2]| {
        let entries = names
            .iter()
            .enumerate()
            .map(|(n, name)| entry(name, "sriov", &format!("cdi = true\nmatch.vf_index = {n}")));
        rig.other_config(instance, &format!("[backend.sriov]\n{}", entries.collect::<String>()))
    };
    let kubelet = rig.kubelet();
    let mut daemons = Vec::new();
    for (instance, names) in
        [("default", ["3com.io/1.a", "3com.io/1-a"]), ("other", ["b.io/1.a", "c.io/1.a"])]
    {
        let config = config(instance, names);
        daemons.push(Daemon::start(rig.command(&["run", &config, "--instance", instance])));
        for (name, vf) in names.iter().zip(BOTH.split(' ')) {
            kubelet.expect(name, vf);
            let grant = kubelet.admit(name, name, 1).unwrap().grant;
            assert_eq!(
                resolve(&rig, &grant.cdi_devices[0].name),
                Some(json!({ "env": ["DEVPLUGD_CDI=1"] }))
            );
        }
    }
    assert_eq!(file_names(&rig.path("cdi")).len(), 4);
}

#[test]
fn a_device_that_moves_while_the_daemon_is_down_is_in_one_spec_under_the_other_plugins_name() {
    let rig = rig_with_vfs("");
    rig.tree.sf(PF, 4, 1);
    rig.tree.pci("0000:b1:00.0", (0x8086, 0x0d5d), 0x12_0000, 0);
    rig.tree.bind("0000:b1:00.0", Some("pci-pf-stub"));
    let kubelet = rig.kubelet();
    for name in ["b.io/gone", "a.io/old", "a.io/new"] {
        rig.config(&sriov(&format!(
            "classes = [\"network\", \"accelerator\"]\n{}",
            entry(name, "sriov", "cdi = true")
        )));
        let _daemon = rig.daemon();
        eventually_eq(4, || kubelet.seen(name).healthy().len());
    }
    assert_eq!(file_names(&rig.path("cdi")).len(), 3);
    for name in
        ["a.io/net-pci=0000:3b:02.0", "a.io/net-sf=mlx5_core.sf.4", "a.io/net-accel=0000:b1:00.0"]
    {
        assert!(resolve(&rig, name).is_some(), "{name}");
    }
}

#[test]
fn a_name_that_an_uninstalled_instance_left_is_taken_over_and_its_others_stay() {
    let rig = rig_with_vfs("cdi = true");
    let kubelet = rig.kubelet();
    let run = |instance: &str, name: &str, index: &str, vfs: &str| {
        let mount =
            format!("mounts = [{{ host_path = \"/usr\", container_path = \"/{instance}\" }}]");
        let rest = format!("cdi = true\nmatch.vf_index = \"{index}\"\n{mount}");
        rig.config(&sriov(&entry(name, "sriov", &rest)));
        let _daemon = Daemon::start(rig.command(&["run", "--instance", instance]));
        kubelet.expect(name, vfs);
        let mount = |vf: &str| {
            resolve(&rig, &format!("a.io/net-pci={vf}")).unwrap()["mounts"][0]["containerPath"]
                .clone()
        };
        (json!(Vec::from_iter(BOTH.split(' ').map(mount))), file_names(&rig.path("cdi")).len())
    };
    assert_eq!(run("old", "a.io/old", "0-1", BOTH), (json!(["/old", "/old"]), 1));
    assert_eq!(run("one", "a.io/one", "0", "0000:3b:02.0"), (json!(["/one", "/old"]), 2));
    assert_eq!(run("two", "a.io/two", "1", "0000:3b:02.1"), (json!(["/one", "/two"]), 2));
}

#[test]
fn no_device_is_healthy_before_its_spec_exists_and_a_deleted_spec_returns() {
    let rig = rig_with_vfs("cdi = true");
    put(&rig.path("cdi"), "a file, so no spec can be made below it");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    daemon.expect_log("device is unhealthy", "reason", "cannot write");
    assert_eq!(kubelet.seen(VFS).lists, 1);
    fs::remove_file(rig.path("cdi")).unwrap();
    kubelet.expect(VFS, BOTH);
    let name = kubelet.admit("pod", VFS, 1).unwrap().grant.cdi_devices.remove(0).name;
    assert!(resolve(&rig, &name).is_some());
    fs::remove_file(rig.path("cdi").join(&file_names(&rig.path("cdi"))[0])).unwrap();
    eventually_eq(true, || resolve(&rig, &name).is_some());
}

#[test]
fn a_replayed_name_follows_its_device_and_never_leads_to_another() {
    let rig = rig();
    let config = |cdi: bool| {
        let rest = format!(
            "cdi = {cdi}\nmatch.subsystem = \"tty\"\noptions.container_path = \"/dev/modem\""
        );
        rig.config(&format!("[backend.udev]\n{QUICK}\n{}", entry("a.com/tty", "udev", &rest)));
    };
    config(true);
    let usb = Usb { bus: 1, port: 1, serial: Some("A"), tty: 0 };
    let plugged = rig.tree.plug(usb);
    let (kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("a.com/tty", "usb-0403-6001-A-if0-ttyUSB");
    let name = kubelet.admit("pod", "a.com/tty", 1).unwrap().grant.cdi_devices.remove(0).name;
    rig.tree.unplug(&plugged);
    kubelet.expect("a.com/tty", "usb-0403-6001-A-if0-ttyUSB!");
    assert_eq!(resolve(&rig, &name), None);

    let leads_to = |host_path: &str| {
        kubelet.expect("a.com/tty", "usb-0403-6001-A-if0-ttyUSB");
        let node = json!({ "path": "/dev/modem", "hostPath": host_path, "permissions": "rw" });
        assert_eq!(resolve(&rig, &name), Some(json!({ "deviceNodes": [node] })));
    };
    let plugged = rig.tree.plug(Usb { tty: 3, ..usb });
    leads_to("/dev/ttyUSB3");

    // The pod still names the spec, whatever the config says now.
    daemon.stop(Signal::SIGTERM);
    eventually_eq(0, || kubelet.seen("a.com/tty").streams);
    config(false);
    rig.tree.unplug(&plugged);
    rig.tree.plug(Usb { tty: 4, ..usb });
    let _daemon = rig.daemon();
    leads_to("/dev/ttyUSB4");
}
