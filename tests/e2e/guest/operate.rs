//! These tests check what the commands say of a real kernel.

use std::process::Command;

use devplug_testkit::entry;
use serde_json::{Value, json};

use crate::EVENTS_ONLY;
use crate::machine::rig;
use crate::nic::Pf;

#[test]
fn doctor_and_topology_read_the_iommu_the_namespaces_and_the_pci_tree() {
    let (pf, rig) = (Pf::new(1), rig());
    pf.set_vfs(1);
    pf.bind(0, "vfio-pci");
    let dpdk = entry("example.com/dpdk", "sriov", "match.driver = \"vfio-pci\"");
    rig.config(&format!("[backend.sriov]\n{EVENTS_ONLY}\n{dpdk}"));
    let severities = |report: &Value| {
        let findings = report["findings"].as_array().unwrap();
        let of = |check: &str| findings.iter().find(|one| one["check"] == check).unwrap();
        ["uevents", "rtnetlink", "iommu", "vfio"].map(|check| of(check)["severity"].clone())
    };
    let _kubelet = rig.kubelet();
    assert_eq!(severities(&rig.json(&["doctor"])), ["ok"; 4]);

    // The command runs in namespaces of its own, as it would in a pod.
    let doctor = rig.command(&[]);
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", "--mount", "sh", "-c"]);
    unshare.arg("mount -t sysfs sysfs /sys && exec \"$0\" doctor --json").arg(doctor.get_program());
    unshare.envs(doctor.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let report = serde_json::from_slice(&unshare.output().unwrap().stdout).unwrap();
    assert_eq!(severities(&report), ["warning", "warning", "ok", "ok"]);

    let card = &rig.json(&["topology"])["devices"][1];
    assert_eq!((&card["numa_node"], &card["pci_root"]), (&json!(1), &json!("pci0000:80")));
    assert_eq!(card["pci_path"], json!(["0000:80:00.0", "0000:81:00.0"]));
    assert_eq!(card["parts"][0]["resource"], "example.com/dpdk");
}
