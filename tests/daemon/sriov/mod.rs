//! These tests run the SR-IOV backend on made-up trees, and import the SR-IOV network device
//! plugin's config.

mod changes;
mod contract;
mod devices;
mod health;
mod import;
mod in_use;
mod interface;
mod operator;
mod ports;
mod scale;

use std::fs;
use std::path::Path;

use devplug_testkit::{eventually_eq, put};
use serde_json::json;

use crate::*;

/// Finds a device in the output of `devices --json`, whether it is offered or not.
fn find<'a>(survey: &'a Value, id: &str) -> &'a Value {
    let offered = survey["resources"].as_array().unwrap().iter().map(|r| &r["devices"]);
    let lists = offered.chain([&survey["unoffered"]]);
    lists.flat_map(|list| list.as_array().unwrap()).find(|d| d["id"] == id).unwrap_or(&Value::Null)
}

fn reason<'a>(survey: &'a Value, id: &str) -> &'a str {
    find(survey, id)["reason"].as_str().unwrap_or_default()
}

/// Takes an interface out of a device's `net` directory in one step, as a move into a pod does.
fn take_interface(rig: &Rig, device: &Path, name: &str) {
    let pod = tempfile::tempdir_in(rig.path("")).unwrap();
    fs::rename(device.join("net").join(name), pod.path().join(name)).unwrap();
}

/// Makes reading `path` block until something writes to it.
fn block(path: &Path) {
    let _ = fs::remove_file(path);
    nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU).unwrap();
}

const MLX: &str = "0000:5e:00.0";
const VIRTIO: &str = "0000:00:06.0";
const FEC: &str = "0000:b1:00.0";

/// Returns a rig with every kind of device:
///
/// - [`PF`], with VFs 0 and 1 on iavf, 2 on vfio-pci and 3 on uio;
/// - [`MLX`] in switchdev mode, with VFs 0 (RDMA), 1 (vhost vDPA) and 2 (virtio vDPA), and the
///   subfunctions 4 (RDMA) and 5;
/// - an InfiniBand PF with a VF, an idle PF, [`VIRTIO`], the accelerator [`FEC`] and a QAT card.
fn zoo() -> Rig {
    let rig = rig_with_vfs("");
    let tree = &rig.tree;
    tree.vf(PF, 2, Some("vfio-pci"));
    fs::create_dir_all(tree.pci_dir(&tree.vf(PF, 3, Some("uio_pci_generic"))).join("uio/uio7"))
        .unwrap();

    let mlx = tree.pci(MLX, (0x15b3, 0xa2d6), 0x02_0000, 0);
    tree.bind(MLX, Some("mlx5_core"));
    for (name, port) in [("aa0", "pf0vf0"), ("aa1", "pf0sf1"), ("enP1p0", "p0")] {
        put(&tree.interface(&mlx, name).join("phys_port_name"), port);
    }
    put(&mlx.join("net/aa0/operstate"), "down");
    put(&mlx.join("mlx5_core.eth.0/uevent"), "");
    let vfs = [0, 1, 2].map(|index| tree.vf(MLX, index, Some("mlx5_core")));
    tree.rdma(&tree.pci_dir(&vfs[0]), 2, "0xffff");
    tree.vdpa(&vfs[1], 0, "vhost");
    tree.vdpa(&vfs[2], 1, "virtio");
    tree.rdma(&tree.sf(MLX, 4, 1), 3, "0xffff");
    tree.sf(MLX, 5, 9);

    tree.pf("0000:86:00.0", "ib0", 1);
    put(&tree.pci_dir("0000:86:00.0").join("net/ib0/type"), "32");
    tree.rdma(&tree.pci_dir(&tree.vf("0000:86:00.0", 0, Some("mlx5_core"))), 4, "0x8001");
    tree.pf("0000:af:00.0", "idle0", 1);

    let virtio = tree.pci(VIRTIO, (0x1af4, 0x1000), 0x02_0000, -1);
    tree.interface(&virtio.join("virtio2"), "cloud0");
    put(&virtio.join("acpi_index"), "101\n");
    tree.bind(VIRTIO, Some("virtio-pci"));
    for (address, class, group) in [(FEC, 0x12_0000, 7), ("0000:b2:00.0", 0x0b_4000, 8)] {
        tree.pci(address, (0x8086, 0x0d5d), class, 1);
        tree.group(address, group);
        tree.bind(address, Some("vfio-pci"));
    }
    for name in ["rdma_cm", "vhost-net", "tun"] {
        put(&rig.path("sys/class/misc").join(name), "");
    }
    rig
}
