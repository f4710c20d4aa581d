//! These tests cover passthrough to KubeVirt, on made-up trees.

use std::fs;
use std::os::unix::fs::symlink;

use devplug_testkit::{OtherPlugin, Usb, eventually_eq, put};

use crate::operate::{expect_all, text};
use crate::*;

const GPUS: &str = "example.com/rtx3090";
const CARDS: &str = "0000:65:00.0 0000:66:00.0";
const MDEVS: [&str; 2] =
    ["4b20d080-1b54-4048-85b3-a6a62d165c01", "4b20d080-1b54-4048-85b3-a6a62d165c02"];

/// Adds two GPUs with their audio functions in the groups 65 and 66, and two mediated devices.
pub fn add_hardware(rig: &Rig) {
    for bus in [65, 66] {
        for (function, device, class) in [(0, 0x2204, 0x03_0000), (1, 0x1aef, 0x04_0300)] {
            let address = format!("0000:{bus}:00.{function}");
            rig.tree.pci(&address, (0x10de, device), class, 0);
            rig.tree.group(&address, bus);
            rig.tree.bind(&address, Some("vfio-pci"));
        }
    }
    let parent = rig.tree.pci("0000:67:00.0", (0x10de, 0x1eb8), 0x03_0200, 1);
    put(&parent.join("mdev_supported_types/nvidia-222/name"), "GRID T4-1B\n");
    fs::create_dir_all(rig.path("sys/bus/mdev/devices")).unwrap();
    for (group, uuid) in (200..).zip(MDEVS) {
        let dir = parent.join(uuid);
        fs::create_dir(&dir).unwrap();
        symlink("../mdev_supported_types/nvidia-222", dir.join("mdev_type")).unwrap();
        symlink(rig.path(format!("sys/kernel/iommu_groups/{group}")), dir.join("iommu_group"))
            .unwrap();
        symlink(dir, rig.path("sys/bus/mdev/devices").join(uuid)).unwrap();
    }
    put(&rig.path("dev/vfio/vfio"), "");
}

fn machine(part: &str) -> Rig {
    let rig = rig();
    add_hardware(rig.config(&docs::example("passthrough", part)));
    rig
}

/// Returns the variables, and then the device files below `/dev`.
fn granted(grant: &ContainerAllocateResponse) -> String {
    let env = grant.env.iter().map(|(name, value)| format!("{name}={value}"));
    let files = grant
        .nodes
        .iter()
        .map(|node| format!("{}:{}", &node.container_path[5..], node.permissions));
    Vec::from_iter(env.chain(files)).join(" ")
}

#[test]
fn a_gpu_and_its_audio_are_one_device_and_only_the_gpu_is_listed() {
    let rig = machine("rtx3090");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, CARDS);
    assert_eq!(
        granted(&kubelet.admit("vm", GPUS, 2).unwrap().grant),
        "PCI_RESOURCE_EXAMPLE_COM_RTX3090=0000:65:00.0,0000:66:00.0 vfio/65:rwm vfio/66:rwm vfio/vfio:rwm"
    );
    rig.config(&format!(
        "[backend.vfio]\n{}",
        entry(GPUS, "vfio", "match.vendor = \"10de\"\nexclude.kind = \"mdev\"")
    ));
    assert_eq!(ids(&rig.devices(), GPUS).join(" "), CARDS);
}

#[test]
fn the_audio_of_the_same_card_is_named_under_a_second_resource() {
    let rig = machine("sibling_resource");
    for (function, name) in [(0, "vfio4"), (1, "vfio5")] {
        put(
            &rig.tree
                .pci_dir(&format!("0000:66:00.{function}"))
                .join(format!("vfio-dev/{name}/dev")),
            "",
        );
    }
    put(&rig.path("sys/class/vfio/66/dev"), "");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    kubelet.expect(GPUS, CARDS);
    assert_eq!(
        granted(&kubelet.allocate("vm", GPUS, &["0000:66:00.0"]).unwrap().grant),
        "PCI_RESOURCE_EXAMPLE_COM_RTX3090=0000:66:00.0 PCI_RESOURCE_EXAMPLE_COM_RTX3090_AUDIO=0000:66:00.1 \
         vfio/66:rwm vfio/devices/vfio4:rwm vfio/devices/vfio5:rwm vfio/vfio:rwm"
    );
    let audio = admit_one(&kubelet, "example.com/rtx3090_audio");
    assert_eq!(granted(&audio), "vfio/vfio:rw");
}

fn admit_one(kubelet: &devplug_testkit::Kubelet, resource: &str) -> ContainerAllocateResponse {
    eventually_eq(false, || kubelet.seen(resource).healthy().is_empty());
    kubelet.admit("vm", resource, 1).unwrap().grant
}

#[test]
fn a_group_that_could_not_be_opened_is_not_offered() {
    let rig = machine("rtx3090");
    rig.tree.bind("0000:65:00.1", Some("snd_hda_intel"));
    rig.tree.bind("0000:66:00.1", None);
    assert_eq!(ids(&rig.devices(), GPUS), ["0000:66:00.0"]);
    fs::remove_file(rig.tree.pci_dir("0000:66:00.0").join("iommu_group")).unwrap();
    expect_all(
        &text(&rig, &["devices"]),
        &[
            "0000:65:00.1 is in its IOMMU group, and snd_hda_intel drives it",
            "no IOMMU isolates it",
        ],
    );
}

#[test]
fn an_entry_whose_virtual_machines_would_fail_has_the_reason() {
    let rig = machine("rtx3090");
    rig.tree.bind("0000:65:00.1", None);
    for (rest, reason) in [
        ("replicas = 2", "remove `replicas`"),
        ("options.sibling_resource = \"audio\"", "`sibling_resource` is wrong: \"audio\""),
        ("options.sibling_resource = \"example.com/RTX3090\"", "must name another resource"),
        ("options.sibling_resource = \"example.com/audio\"", "VFIO has no other function"),
    ] {
        rig.config(&format!(
            "[backend.vfio]\n{}",
            entry(GPUS, "vfio", &format!("match.pci_address = \"65:00.0\"\n{rest}"))
        ));
        expect_all(&text(&rig, &["devices"]), &["0 allocatable", reason]);
    }
}

#[test]
fn mediated_and_usb_devices_have_their_variables() {
    let rig = machine("mdev_name");
    let (kubelet, _daemon) = (rig.kubelet(), rig.daemon());
    assert_eq!(
        granted(&admit_one(&kubelet, "nvidia.com/GRID_T4-1B")),
        format!("MDEV_PCI_RESOURCE_NVIDIA_COM_GRID_T4-1B={} vfio/200:rwm vfio/vfio:rwm", MDEVS[0])
    );
    rig.tree.plug_product(Usb { bus: 1, port: 1, serial: None, tty: 8 }, (0x1050, 0x0407));
    rig.config(&docs::example("passthrough", "kubevirt = true"));
    assert_eq!(
        granted(&admit_one(&kubelet, "example.com/yubikey")),
        "USB_RESOURCE_EXAMPLE_COM_YUBIKEY=1:10 bus/usb/001/010:rwm"
    );
}

#[test]
fn a_virtual_machine_keeps_its_group_across_the_swap_and_the_diff_says_so() {
    let rig = machine("rtx3090");
    let (kubelet, socket) = (rig.kubelet(), rig.path("kubelet/device-plugins/kubevirt-gpu.sock"));
    let other = OtherPlugin::granting(
        &socket,
        GPUS,
        &["66", "a-long-id-by-chance"],
        &["/dev/vfio/vfio", "/dev/vfio/66"],
    );
    kubelet.expect(GPUS, "66 a-long-id-by-chance");
    kubelet.allocate("vm", GPUS, &["66"]).unwrap();
    expect_all(
        &text(&rig, &["devices", "--diff"]),
        &["66 renamed default/vm its ID changes once its pod lets go", "No device would be lost."],
    );
    drop(other);
    eventually_eq(0, || kubelet.seen(GPUS).streams);

    let _daemon = rig.daemon();
    kubelet.expect(GPUS, "0000:65:00.0 66");
    text(&rig, &["cordon", "0000:66:00.0", "--reason=fan"]);
    kubelet.expect(GPUS, "0000:65:00.0 66!");
    text(&rig, &["uncordon", "0000:66:00.0"]);
    kubelet.end("vm");
    kubelet.expect(GPUS, CARDS);
}
