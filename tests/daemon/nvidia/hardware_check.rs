//! These tests check that `make gpu-check` itself tells right from wrong.

use std::fs;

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
    let script =
        "#!/bin/sh\ncd \"${0%/*}\"\nif [ \"$1\" = -L ]; then cat listing; else cat table; fi\n";
    put_program(&rig.path("nvidia-smi"), script.as_bytes());
    nvml.install_cuda(FakeNvml::VERSION);
    put(&rig.path("dev/nvidia0"), FakeNvml::uuid(0));
    for (short, capability) in [("1.0", 157), ("1.1", 202), ("1.2", 211), ("2.0", 391)] {
        put(&rig.path(format!("dev/nvidia-caps/nvidia-cap{capability}")), slices(short));
    }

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

    nvml.unset("gpu2/recovery_action");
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

#[test]
fn the_kernel_sees_only_what_the_spec_brings_and_its_result_is_checked() {
    let (rig, nvml) = shaped(Gpus::BridgedPairs, "");
    nvml.install_cuda(FakeNvml::VERSION);
    for (card, (named, fault)) in
        [(0, ""), (1, "wrong"), (2, "busy"), (0, "")].into_iter().enumerate()
    {
        put(&rig.path(format!("dev/nvidia{card}")), format!("{} {fault}", FakeNvml::uuid(named)));
    }
    let lines = || {
        let findings =
            check_gpus(&rig, "true".as_ref(), "driver_root = \"$RIG/driver\"", &rig.path(""));
        findings.lines.join("\n").replace("-5e1f-4c3a-9b7d-0123456789ab", "")
    };
    let expected = [
        "ok    GPU-00000000: CUDA sees 1 device(s)",
        "ok    GPU-00000000: a kernel gave the right result in a root with only the spec's files",
        "FAIL  GPU-00000001: a kernel gave a wrong result",
        "note  GPU-00000002: no kernel ran, because another program has it exclusively",
        "FAIL  GPU-00000003: CUDA sees 1 device(s), first 00000000",
        "note  MPS is not checked",
    ];
    crate::operate::expect_all(&lines(), &expected);
    fs::remove_file(rig.path("driver/usr/lib64/libnvidia-ptxjitcompiler.so.1")).unwrap();
    let missing =
        "cuModuleLoadData failed with CUDA error 221 (libnvidia-ptxjitcompiler is missing)";
    crate::operate::expect_all(&lines(), &[missing, "FAIL  a kernel ran on at least one device"]);
}
