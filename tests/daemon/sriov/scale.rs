//! These tests check the cost of a scan.

use super::*;

const PER_PF: u32 = 125;

fn node(pfs: u32) -> Rig {
    let rig = rig();
    for n in 0..pfs {
        let pf = format!("0000:{:02x}:00.0", n + 1);
        rig.tree.pf(&pf, &format!("port{n}"), 0);
        for index in 0..PER_PF {
            rig.tree.vf(&pf, index, Some(["iavf", "vfio-pci"][index as usize % 2]));
        }
    }
    rig
}

/// Configures resources that share the VFs out by index. Those past the last index stay empty.
fn configure(rig: &Rig, resources: u32) {
    let entries = (0..resources).map(|n| {
        let indexes = if n + 1 == resources { format!(">={n}") } else { n.to_string() };
        let rest = format!(
            "match = {{ vendor = \"8086\", pf_name = \"port*\", vf_index = \"{indexes}\" }}"
        );
        entry(&format!("a.com/r{n}"), "sriov", &rest)
    });
    let backend = "[backend.sriov]\nscan_interval = \"24h\"\ntimeout = \"5m\"\n".to_owned();
    rig.config(&(backend + &entries.collect::<String>()));
}

/// Returns the number of reads in the worker's first scan, as the kernel counts them.
fn reads(pfs: u32, resources: u32) -> u32 {
    let rig = node(pfs);
    configure(&rig, resources);
    let daemon = rig.daemon();
    daemon.expect_count("the backend is up", 1);
    let io = fs::read_to_string(format!("/proc/{}/io", daemon.worker("sriov").pid())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn reads_grow_with_the_vfs_and_not_with_the_resources() {
    let (one, many, larger) = (reads(1, 1), reads(1, 100), reads(4, 1));
    assert!(one > PER_PF && many <= one + one / 20, "{one} {many}");
    assert!((3 * one..=4 * one).contains(&larger), "{one} {larger}");
}
