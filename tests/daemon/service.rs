use devplug_testkit::proto::{
    AllocateRequest, ContainerAllocateRequest, ContainerPreferredAllocationRequest, Empty, Mount,
    PreStartContainerRequest, PreferredAllocationRequest,
};
use tonic::Code;

use crate::*;

#[test]
fn one_daemon_serves_many_resources_of_three_backends() {
    let rig = rig();
    rig.nvml(2).install();
    rig.tree.pf(PF, "ens1f0", 0);
    rig.tree.vf(PF, 0, Some("iavf"));
    rig.tree.vf(PF, 1, Some("vfio-pci"));
    rig.tree.node(None, "misc", "fuse", "10:229");
    let entries = [
        entry("a.com/vf-{driver}", "sriov", ""),
        entry("a.com/fuse", "udev", "match.devnode = \"/dev/fuse\"\nreplicas = 2"),
        entry("a.com/none", "udev", "match.subsystem = \"tty\""),
    ];
    rig.config(&format!(
        "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n[backend.sriov]\n[backend.udev]\n{}",
        entries.concat()
    ));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("a.com/vf-iavf", "0000:3b:02.0");
    kubelet.expect("a.com/vf-vfio-pci", "0000:3b:02.1");
    kubelet.expect("a.com/fuse", "fuse::0 fuse::1");
    kubelet.expect("a.com/none", "");
    kubelet.expect("nvidia.com/gpu", &crate::nvidia::list(&[true, true]));
    assert_eq!(kubelet.resources().len(), 5);
}

#[test]
fn all_five_calls_answer() {
    let rig = rig_with_vfs("replicas = 2");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    let all = ["0000:3b:02.0::0", "0000:3b:02.0::1", "0000:3b:02.1::0", "0000:3b:02.1::1"]
        .map(String::from);
    kubelet.expect(VFS, &all.join(" "));
    assert!(
        kubelet
            .seen(VFS)
            .devices
            .values()
            .all(|device| device.topology.as_ref().unwrap().nodes[0].id == 1)
    );

    let options =
        kubelet.call(VFS, async |plugin| plugin.get_device_plugin_options(Empty {}).await).unwrap();
    assert_eq!((options.pre_start, options.preferred_allocation), (false, true));

    let choice = |size: i32| ContainerPreferredAllocationRequest {
        available: all.to_vec(),
        must_include: vec![all[1].clone()],
        size,
    };
    let choices = PreferredAllocationRequest { containers: vec![choice(2), choice(-1)] };
    let preferred =
        kubelet.call(VFS, async |plugin| plugin.get_preferred_allocation(choices).await).unwrap();
    assert_eq!(preferred.containers[0].ids, all[1..3]);
    assert_eq!(preferred.containers[1].ids, all[1..2]);

    let containers = vec![
        ContainerAllocateRequest { ids: all[2..].to_vec() },
        ContainerAllocateRequest { ids: all[..1].to_vec() },
    ];
    let grants = kubelet
        .call(VFS, async |plugin| plugin.allocate(AllocateRequest { containers }).await)
        .unwrap();
    let variables: Vec<&str> =
        grants.containers.iter().map(|g| g.env["PCIDEVICE_EXAMPLE_COM_VF"].as_str()).collect();
    assert_eq!(variables, ["0000:3b:02.1", "0000:3b:02.0"]);

    kubelet
        .call(VFS, async |plugin| {
            plugin.pre_start_container(PreStartContainerRequest { ids: all.to_vec() }).await
        })
        .unwrap();
}

#[test]
fn allocate_refuses_unknown_and_unhealthy_devices_with_the_reason() {
    let rig = rig_with_vfs("");
    rig.tree.carrier(PF, "ens1f0", false);
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    assert_eq!(kubelet.allocate("a", VFS, &["nope"]).unwrap_err().code(), Code::NotFound);
    let refusal = kubelet.allocate("b", VFS, &["0000:3b:02.0"]).unwrap_err();
    assert_eq!(
        refusal.message(),
        "example.com/vf: 0000:3b:02.0 is unhealthy: its PF ens1f0 has no carrier"
    );
}

#[test]
fn an_entry_adds_fixed_nodes_mounts_and_variables() {
    let rig = rig_with_vfs(
        r#"nodes = ["/dev/net/tun", { host_path = "/dev/a", container_path = "/dev/b", permissions = "r" }]
           mounts = ["/opt/rw", { host_path = "/opt/x", container_path = "/x", read_only = true }]
           env = { MODE = "fast lane", LEVEL = 3 }
           devices_env = "GRANTED""#,
    );
    ["dev/net/tun", "dev/a"].iter().for_each(|file| devplug_testkit::put(&rig.path(file), ""));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    let grant = kubelet.admit("pod", VFS, 2).unwrap().grant;
    assert_eq!(nodes(&grant), ["/dev/a:/dev/b:r", "/dev/net/tun:/dev/net/tun:rw"]);
    let mount = |host: &str, container: &str, read_only| Mount {
        host_path: host.into(),
        container_path: container.into(),
        read_only,
    };
    assert_eq!(grant.mounts, [mount("/opt/rw", "/opt/rw", false), mount("/opt/x", "/x", true)]);
    assert_eq!(
        ["MODE", "LEVEL", "GRANTED"].map(|name| &grant.env[name]),
        ["fast lane", "3", "0000:3b:02.0,0000:3b:02.1"]
    );
}

#[test]
fn a_list_is_sent_only_when_it_changed() {
    let rig = rig_with_vfs("");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, "0000:3b:02.0 0000:3b:02.1");
    // These steps change the holds, the attributes and the edits, but not the list.
    kubelet.admit("pod", VFS, 1).unwrap();
    rig.tree.bind("0000:3b:02.1", Some("vfio-pci"));
    daemon.await_scans("sriov");
    rig.tree.carrier(PF, "ens1f0", false);
    kubelet.expect(VFS, "0000:3b:02.0! 0000:3b:02.1!");
    daemon.await_scans("sriov");
    assert_eq!((kubelet.seen(VFS).lists, daemon.records("device is unhealthy").len()), (2, 2));
}

#[test]
fn a_list_that_would_be_too_large_is_cut_and_the_log_says_so() {
    let rig = rig();
    rig.nvml(8).install();
    let gpus = entry("a.com/gpu", "nvidia", "replicas = 10000");
    rig.config(&format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{gpus}"));
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    daemon.expect_log("device is not offered", "reason", "4 MiB");
    devplug_testkit::eventually_eq(50_000, || kubelet.seen("a.com/gpu").healthy().len());
    kubelet.admit("pod", "a.com/gpu", 2).unwrap();
}
