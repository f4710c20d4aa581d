//! These tests check that replies and files are those of the SR-IOV network device plugin.

use std::os::unix::fs::PermissionsExt;

use devplug_testkit::{Kubelet, Signal};

use super::*;

const DEVICE_INFO: &str = "host/var/run/k8s.cni.cncf.io/devinfo/dp";

/// Returns what is granted with a device: its device files on the host, its sections of `_INFO`
/// after `generic`, and its device-info file.
fn handover(rig: &Rig, rest: &str, id: &str) -> (String, String, Option<String>) {
    rig.config(&sriov(&format!(
        "classes = [\"network\", \"accelerator\"]\n{}",
        entry(VFS, "sriov", rest)
    )));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || kubelet.seen(VFS).healthy().iter().any(|healthy| *healthy == id));
    let grant = kubelet.allocate("pod", VFS, &[id]).unwrap().grant;
    let nodes: Vec<&str> = grant.nodes.iter().map(|node| node.host_path.as_str()).collect();
    let info = &grant.env["PCIDEVICE_EXAMPLE_COM_VF_INFO"];
    let info = info.strip_prefix(&format!("{{\"{id}\":{{")).unwrap().strip_suffix("}}").unwrap();
    let generic = format!(r#""generic":{{"deviceID":"{id}"}}"#);
    assert!(info.contains(&generic), "{info}");
    let file = rig.path(DEVICE_INFO).join(format!("example.com-vf-{id}-device.json"));
    (
        nodes.join(" "),
        info.replace(&generic, "").trim_matches(',').to_owned(),
        fs::read_to_string(file).ok(),
    )
}

#[test]
fn several_devices_share_the_two_variables() {
    let rig = rig_with_vfs("");
    rig.config(&sriov(&entry("my-co.io/a-b", "sriov", "")));
    let (vfio, no_iommu) =
        (rig.tree.vf(PF, 2, Some("vfio-pci")), rig.tree.vf(PF, 3, Some("mlx5_vfio_pci")));
    put(&rig.path("sys/kernel/iommu_groups/103/name"), "vfio-noiommu\n");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect("my-co.io/a-b", "0000:3b:02.0 0000:3b:02.1 0000:3b:02.2 0000:3b:02.3");

    let grant = kubelet.allocate("a", "my-co.io/a-b", &[&vfio, "0000:3b:02.0"]).unwrap().grant;
    assert_eq!(
        nodes(&grant),
        ["/dev/vfio/102:/dev/vfio/102:rw", "/dev/vfio/vfio:/dev/vfio/vfio:rw"]
    );
    let info = concat!(
        r#"{"0000:3b:02.0":{"generic":{"deviceID":"0000:3b:02.0"}},"#,
        r#""0000:3b:02.2":{"generic":{"deviceID":"0000:3b:02.2"},"vfio":{"dev-mount":"/dev/vfio/102","mount":"/dev/vfio/vfio"}}}"#,
    );
    let env: Vec<(&str, &str)> =
        grant.env.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    assert_eq!(
        env,
        [
            ("PCIDEVICE_MY-CO_IO_A-B", "0000:3b:02.2,0000:3b:02.0"),
            ("PCIDEVICE_MY-CO_IO_A-B_INFO", info)
        ]
    );

    let grant = kubelet.allocate("b", "my-co.io/a-b", &[&no_iommu]).unwrap().grant;
    assert_eq!(nodes(&grant)[0], "/dev/vfio/noiommu-103:/dev/vfio/103:rw");
}

#[test]
fn each_kind_of_device_gets_its_nodes_sections_and_file() {
    let pci = |rest: &str| {
        Some(format!(r#"{{"type":"pci","version":"1.1.0","pci":{{"pci-address":{rest}}}}}"#))
    };
    let vdpa =
        |rest: &str| Some(format!(r#"{{"type":"vdpa","version":"1.1.0","vdpa":{{{rest}}}}}"#));
    let rdma_nodes = |n: u32| {
        format!("issm{n} rdma_cm umad{n} uverbs{n}")
            .split(' ')
            .map(|node| format!("/dev/infiniband/{node}"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let rdma = |n: u32| {
        format!(
            r#""rdma":{{"issm":"/dev/infiniband/issm{n}","rdma_cm":"/dev/infiniband/rdma_cm","rdma_dev":"mlx5_{n}","umad":"/dev/infiniband/umad{n}","uverbs":"/dev/infiniband/uverbs{n}"}}"#
        )
    };
    for (rest, id, nodes, sections, file) in [
        ("", "0000:5e:02.0", "", "", pci(r#""0000:5e:02.0""#)),
        ("options.device_info = false", "0000:3b:02.0", "", "", None),
        (
            "",
            "0000:3b:02.3",
            "/dev/uio7",
            r#""uio":{"mount":"/dev/uio7"}"#,
            pci(r#""0000:3b:02.3""#),
        ),
        (
            "options.rdma = true",
            "0000:5e:02.0",
            &rdma_nodes(2),
            &rdma(2),
            pci(r#""0000:5e:02.0","rdma-device":"mlx5_2""#),
        ),
        ("options.rdma = true", "mlx5_core.sf.4", &rdma_nodes(3), &rdma(3), None),
        (
            "options.vhost_net = true",
            VIRTIO,
            "/dev/net/tun /dev/vhost-net",
            r#""vhost":{"net-mount":"/dev/vhost-net","tun-mount":"/dev/net/tun"}"#,
            pci(r#""0000:00:06.0""#),
        ),
        (
            "options.vdpa = true",
            "0000:5e:02.1",
            "/dev/vhost-vdpa-0",
            r#""vdpa":{"mount":"/dev/vhost-vdpa-0"}"#,
            vdpa(
                r#""parent-device":"vdpa0","driver":"vhost","path":"/dev/vhost-vdpa-0","pci-address":"0000:5e:02.1""#,
            ),
        ),
        (
            "options.vdpa = true",
            "0000:5e:02.2",
            "",
            r#""vdpa":{}"#,
            vdpa(r#""parent-device":"vdpa1","driver":"virtio","pci-address":"0000:5e:02.2""#),
        ),
        (
            "",
            FEC,
            "/dev/vfio/7 /dev/vfio/vfio",
            r#""vfio":{"dev-mount":"/dev/vfio/7","mount":"/dev/vfio/vfio"}"#,
            None,
        ),
        (
            "options.extra = { a = \"<&>\", b = \"all\" }\noptions.extra_by_address.\"5E:00.0\".b = \"own\"",
            "mlx5_core.sf.5",
            "",
            r#""extra":{"a":"\u003c\u0026\u003e","b":"own"}"#,
            None,
        ),
    ] {
        assert_eq!(
            handover(&zoo(), rest, id),
            (nodes.to_owned(), sections.to_owned(), file),
            "{rest} {id}"
        );
    }
}

#[test]
fn iommufd_adds_its_nodes_and_can_replace_the_groups() {
    let rig = zoo();
    put(&rig.tree.pci_dir(FEC).join("vfio-dev/vfio5/dev"), "511:5\n");
    assert_eq!(handover(&rig, "", FEC).0, "/dev/iommu /dev/vfio/devices/vfio5");
    put(&rig.path("sys/class/vfio/7"), "");
    assert_eq!(
        handover(&rig, "", FEC).0,
        "/dev/iommu /dev/vfio/7 /dev/vfio/devices/vfio5 /dev/vfio/vfio"
    );
}

#[test]
fn what_cannot_be_handed_over_is_said() {
    let rig = rig_with_vfs("options.rdma = true");
    assert_eq!(
        reason(&rig.devices(), "0000:3b:02.0"),
        "it cannot be handed over: it has no RDMA device"
    );
    let outcome =
        rig.config(&sriov(&entry(VFS, "sriov", "options.vhost_net = true"))).run(&["devices"]);
    assert!(
        outcome.stdout.contains("2 allocatable") && outcome.stderr.contains("vhost_net"),
        "{outcome:?}"
    );
}

#[test]
fn device_info_files_outlast_restarts_and_return_after_a_reboot() {
    let rig = rig_with_vfs("");
    let file = rig.path(DEVICE_INFO).join("example.com-vf-0000:3b:02.0-device.json");
    let (mut kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    kubelet.allocate("pod", VFS, &["0000:3b:02.0"]).unwrap();
    let first = fs::metadata(&file).unwrap();
    assert_eq!(first.permissions().mode() & 0o777, 0o444);

    let mut restart = |kubelet: &mut Kubelet, meanwhile: &dyn Fn()| {
        daemon.stop(Signal::SIGTERM);
        meanwhile();
        daemon = rig.daemon();
        kubelet.restart();
        kubelet.expect(VFS, BOTH);
    };
    restart(&mut kubelet, &|| assert!(file.exists()));
    assert_eq!(fs::metadata(&file).unwrap().modified().unwrap(), first.modified().unwrap());
    restart(&mut kubelet, &|| fs::remove_dir_all(rig.path("host")).unwrap());
    assert!(file.exists());
}

#[test]
fn a_node_that_cannot_have_device_info_files_is_served_with_one_warning() {
    let rig = rig_with_vfs("");
    put(&rig.path("host"), "a file, so nothing can be made below it");
    let (kubelet, daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, BOTH);
    daemon.await_scans("sriov");
    daemon.expect_count("will lack their files", 1);
}

#[test]
fn topology_can_be_left_out_and_a_bond_gets_vfs_of_two_pfs() {
    let rig = rig_with_vfs("topology = false\nplacement = \"spread\"");
    rig.tree.pf(MLX, "ens2f0", 0);
    rig.tree.vf(MLX, 0, Some("iavf"));
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(VFS, &format!("{BOTH} 0000:5e:02.0"));
    assert!(kubelet.seen(VFS).devices.values().all(|device| device.topology.is_none()));
    assert_eq!(kubelet.admit("pod", VFS, 2).unwrap().ids, ["0000:3b:02.0", "0000:5e:02.0"]);
}
