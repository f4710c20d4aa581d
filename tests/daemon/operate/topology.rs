use super::*;

#[test]
fn the_tree_has_nodes_roots_switches_and_parts_and_the_matrix_has_links() {
    let rig = rig_with_vfs("");
    let _nvml = rig.gpus(Gpus::CubeMesh);
    rig.tree.node(None, "misc", "fuse", "10:229");
    rig.config(&format!(
        "{NVIDIA}[backend.udev]\n{}",
        sriov(&entry(VFS, "sriov", "match.vf_index = 0"))
    ));
    let gpu = |n: u32| {
        format!("[{n}] {} 0000:a{n}:00.0 NVIDIA A100-SXM4-40GB: nvidia.com/gpu", FakeNvml::uuid(n))
    };
    let offline = text(&rig, &["topology"]);
    expect_all(
        &offline,
        &[
            &format!(
                "NUMA node 0\n├── root pci0000:00\n│ └── port 0000:00:01.0\n│ └── switch 0000:40:00.0\n│ ├── {}\n│ └── {}\n",
                gpu(0),
                gpu(1)
            ),
            "└── root pci0000:3b\n└── [8] 0000:3b:00.0 ens1f0\n├── 1 part: not offered\n└── 1 part: example.com/vf",
            "[0] - 1x 1x 2x 2x machine machine machine machine\n",
            "[5] machine 2x machine machine 1x - 2x 1x node\n",
        ],
    );
    assert!(!offline.contains("fuse"));
    let _both = serve(&rig);
    assert_eq!(text(&rig, &["topology"]), offline);
    let topology = rig.json(&["topology"]);
    assert_eq!(
        topology["links"][0],
        json!({ "from": 0, "to": 1, "pcie": "switch", "weight": 100 })
    );
    assert_eq!(
        topology["devices"][8]["parts"][0],
        json!({ "id": FIRST, "resource": VFS, "reason": null })
    );
}

#[test]
fn slices_stand_under_their_card_and_a_device_with_no_place_stands_last() {
    let rig = rig();
    let _nvml = rig.gpus(Gpus::MixedMig);
    rig.tree.node(None, "misc", "fuse", "10:229");
    rig.config(&format!(
        "{NVIDIA}[backend.udev]\n{}",
        entry("a.com/fuse", "udev", "match.devnode = \"/dev/fuse\"")
    ));
    let parts = "├── 2 parts: nvidia.com/mig-1g.5gb\n│ └── 1 part: nvidia.com/mig-3g.20gb";
    expect_all(
        &text(&rig, &["topology"]),
        &[parts, "No NUMA node\n└── [3] fuse /dev/fuse: a.com/fuse"],
    );
    assert_eq!(text(rig.config("[backend.sriov]"), &["topology"]), "No devices were found.");
}
