//! These tests check that `make gpu-check` itself tells right from wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use devplug_testkit::check_gpus;

use super::*;

/// Returns the checks that fail when nvidia-smi prints this table and this listing.
fn failures(rig: &Rig, table: &str, listing: &str) -> Vec<String> {
    put(&rig.path("table"), table);
    put(&rig.path("listing"), listing);
    let smi = rig.path("nvidia-smi");
    let findings = check_gpus(rig, &smi, "driver_root = \"$RIG/driver\"", &rig.path(""));
    findings.failures().cloned().collect()
}

#[test]
fn it_passes_where_all_agree_and_names_each_difference() {
    let (rig, nvml) = shaped(Gpus::MixedMig, "");
    assert!(failures(&rig, "", "")[0].contains("cannot run"));
    // Another process copies the script, since a file that one of the test's threads has open
    // cannot be run.
    put(
        &rig.path("script"),
        "#!/bin/sh\ncd \"${0%/*}\"\nif [ \"$1\" = -L ]; then cat listing; else cat table; fi\n",
    );
    fs::set_permissions(rig.path("script"), fs::Permissions::from_mode(0o755)).unwrap();
    std::process::Command::new("cp")
        .args(["script", "nvidia-smi"].map(|name| rig.path(name)))
        .status()
        .unwrap();

    let row = |card: u32, memory: &str, mig: &str| {
        format!(
            "{}, {card}, 8.0, 00000000:A{card}:00.0, {memory}, {mig}, NVIDIA A100-SXM4-40GB\n",
            FakeNvml::uuid(card)
        )
    };
    let table = [
        row(0, "40960", "Disabled"),
        row(1, "40960", "Enabled"),
        row(2, "[Insufficient Permissions]", "Enabled"),
    ]
    .concat();
    let slice = |(short, profile): (&str, &str)| {
        format!("  MIG {profile}     Device  {}: (UUID: {})\n", &short[2..], slices(short))
    };
    let listing = [("1.0", "3g.20gb"), ("1.1", "1g.5gb"), ("1.2", "1g.5gb"), ("2.0", "1g.5gb")]
        .map(slice)
        .concat();
    assert_eq!(failures(&rig, &table, &listing), [""; 0]);

    nvml.set("gpu2/ecc_errors", 1);
    let found = failures(
        &rig,
        &table.replacen("40960", "81920", 1),
        &listing.replace("3g.20", "4g.20").replace("0001-0002", "0001-0005"),
    );
    let expected = [
        "is unknown to nvidia-smi",
        "nvidia-smi says 81920",
        "nvidia-smi says 4g.20gb",
        "was not found",
        "uncorrectable",
    ];
    assert!(
        found.len() == expected.len()
            && found.iter().zip(expected).all(|(line, words)| line.contains(words)),
        "{found:#?}"
    );

    let misplaced = "driver_root = \"$RIG/driver\"\nhost_driver_root = \"/nowhere\"";
    let findings = check_gpus(&rig, &rig.path("nvidia-smi"), misplaced, &rig.path(""));
    assert!(
        findings.failures().any(|line| line.contains("/nowhere/usr/lib64/libcuda.so")),
        "{findings:#?}"
    );
}
