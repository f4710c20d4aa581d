use std::fs;

use devplug_testkit::{FakeNvml, MigDevice};

use super::*;

const GPUS: &str = "nvidia.com/gpu";

fn machine(cards: u32) -> (Rig, FakeNvml) {
    let rig = rig();
    let nvml = rig.nvml(cards);
    nvml.install();
    configure(&rig, "");
    (rig, nvml)
}

fn configure(rig: &Rig, rest: &str) {
    rig.config(&format!("[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{QUICK}\n{rest}"));
}

/// Checks the labels under `nvidia.com/`. A key with no `=` must be absent.
#[track_caller]
fn expect(rig: &Rig, expected: &str) {
    let labels = rig.json(&["labels"]);
    for pair in expected.split_whitespace() {
        let (key, value) =
            pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value)));
        assert_eq!(labels[format!("nvidia.com/{key}")].as_str(), value, "{key} in {labels:#}");
    }
}

#[test]
fn whole_gpus_get_the_labels_of_gpu_feature_discovery() {
    let (rig, nvml) = machine(2);
    put(&rig.path("sys/class/dmi/id/product_name"), "Standard PC (Q35 + ICH9, 2009)\n");
    for card in 0..2 {
        put(
            &rig.path(format!("sys/bus/pci/devices/{}/class", FakeNvml::pci_address(card))),
            "0x030200\n",
        );
        nvml.set(&format!("gpu{card}/fabric"), "3 0 1");
        nvml.set(&format!("gpu{card}/clique"), 32766);
    }
    let outcome = rig.run(&["labels"]);
    let lines = outcome.stdout.lines().map(|line| line.strip_prefix("nvidia.com/").unwrap());
    let (timestamps, lines): (Vec<&str>, Vec<&str>) =
        lines.partition(|line| line.starts_with("gfd.timestamp="));
    assert!(timestamps[0]["gfd.timestamp=".len()..].parse::<u64>().unwrap() > 1_700_000_000);
    let expected = "cuda.driver-version.full=570.86.15 cuda.driver-version.major=570 \
        cuda.driver-version.minor=86 cuda.driver-version.revision=15 cuda.driver.major=570 \
        cuda.driver.minor=86 cuda.driver.rev=15 cuda.runtime-version.full=12.8 \
        cuda.runtime-version.major=12 cuda.runtime-version.minor=8 cuda.runtime.major=12 \
        cuda.runtime.minor=8 gpu.clique=a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf.32766 \
        gpu.compute.major=8 gpu.compute.minor=0 gpu.count=2 gpu.family=ampere \
        gpu.machine=Standard-PC-Q35-ICH9-2009 gpu.memory=40960 gpu.mode=compute gpu.present=true \
        gpu.product=NVIDIA-A100-SXM4-40GB gpu.replicas=1 gpu.sharing-strategy=none \
        mig.capable=true mig.strategy=mixed mps.capable=false";
    assert_eq!(lines, Vec::from_iter(expected.split_whitespace()));
    nvml.set("gpu1/clique", 7);
    expect(&rig, "gpu.clique");
}

#[test]
fn unlike_cards_and_other_drivers_have_their_own_values() {
    let (rig, nvml) = machine(3);
    for card in 1..3 {
        nvml.set(&format!("gpu{card}/name"), "Tesla T4");
        nvml.set(&format!("gpu{card}/compute_capability"), "7.5");
    }
    (0..3).for_each(|card| nvml.unset(&format!("gpu{card}/mig_mode")));
    nvml.set("driver_version", "550.07");
    expect(
        &rig,
        "gpu.product=Tesla-T4 gpu.count=2 gpu.family=turing mig.capable=false gpu.machine=unknown \
         gpu.mode=unknown cuda.driver-version.minor=07 cuda.driver-version.revision= cuda.driver.rev=",
    );
    (1..3).for_each(|card| nvml.set(&format!("gpu{card}/name"), "x".repeat(70)));
    expect(&rig, "gpu.product gpu.count=2");
    assert!(rig.run(&["labels"]).stderr.contains("gpu.product: its value is not valid"));
}

#[test]
fn the_sharing_and_the_mig_strategy_follow_from_the_entries() {
    let (rig, _nvml) = machine(2);
    let whole = "match.kind = \"gpu\"\nreplicas = 4";
    configure(&rig, &entry(GPUS, "nvidia", whole));
    expect(
        &rig,
        "gpu.product=NVIDIA-A100-SXM4-40GB-SHARED gpu.count=2 gpu.replicas=4 gpu.sharing-strategy=time-slicing mig.strategy",
    );
    configure(&rig, &entry("nvidia.com/gpu.shared", "nvidia", "replicas = 4"));
    expect(
        &rig,
        "gpu.product=NVIDIA-A100-SXM4-40GB gpu.replicas=4 gpu.shared.present=true gpu.present mig.strategy=single",
    );
    configure(
        &rig,
        &entry(GPUS, "nvidia", "exclude.kind = \"mig\"\nreplicas = 2\noptions.mps = true"),
    );
    expect(&rig, "gpu.sharing-strategy=mps mps.capable=true mig.strategy");
}

#[test]
fn mig_devices_are_labelled_by_the_strategy() {
    let (rig, nvml) = machine(2);
    (0..2).for_each(|card| nvml.partition(card, &[MigDevice::large(1), MigDevice::large(2)]));
    configure(&rig, &entry(GPUS, "nvidia", ""));
    expect(
        &rig,
        "mig.strategy=single gpu.product=NVIDIA-A100-SXM4-40GB-MIG-3g.20gb gpu.count=4 gpu.replicas=1 \
         gpu.memory=19968 gpu.multiprocessors=42 gpu.slices.gi=3 gpu.slices.ci=3 gpu.engines.copy=3 \
         gpu.engines.decoder=2 gpu.engines.encoder=0 gpu.engines.jpeg=0 gpu.engines.ofa=0 gpu.family=ampere",
    );
    nvml.partition(1, &[MigDevice::small(1), MigDevice { profile: 7, ..MigDevice::small(2) }]);
    expect(
        &rig,
        "gpu.product=NVIDIA-A100-SXM4-40GB-MIG-INVALID gpu.count=0 gpu.replicas=0 gpu.memory=0 \
         gpu.sharing-strategy= gpu.slices.gi",
    );
    let shared =
        entry("nvidia.com/mig-1g.5gb", "nvidia", "match.profile = \"1g.5gb\"\nreplicas = 3");
    configure(
        &rig,
        &(shared + &entry("nvidia.com/mig-{profile}", "nvidia", "match.kind = \"mig\"")),
    );
    expect(
        &rig,
        "mig.strategy=mixed gpu.product=NVIDIA-A100-SXM4-40GB gpu.count=2 gpu.replicas=0 gpu.memory=40960 \
         gpu.sharing-strategy=none gpu.present mig-3g.20gb.count=2 mig-3g.20gb.replicas=1 \
         mig-3g.20gb.present=true mig-1g.5gb.product=NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED \
         mig-1g.5gb.replicas=3 mig-1g.5gb.me.product=NVIDIA-A100-SXM4-40GB-MIG-1g.5gb.me",
    );
}

#[test]
fn a_resource_with_no_device_has_no_label() {
    let rig = rig_with_vfs("");
    rig.config(&sriov(&(entry(SHARED, "sriov", "match.vf_index = 9") + &entry(VFS, "sriov", ""))));
    assert_eq!(rig.run(&["labels"]).stdout, "example.com/vf.present=true\n");
}

#[test]
fn the_feature_files_outlast_a_restart_without_the_driver_and_follow_the_config() {
    let (rig, nvml) = machine(1);
    let cluster = "[cluster]\nnfd_dir = \"$RIG/nfd\"\n";
    put(&rig.path("nfd/other"), "a.com/b=c\n");
    configure(&rig, cluster);
    let file = || fs::read_to_string(rig.path("nfd/devplugd.default.nvidia")).unwrap_or_default();
    let (_kubelet, mut daemon) = (rig.kubelet(), rig.daemon());
    eventually_eq(true, || file().contains("gpu.present=true"));
    let before = file();
    assert_eq!(rig.run(&["labels"]).stdout, before);
    daemon.stop(Signal::SIGTERM);

    nvml.set("error.nvmlInit_v2", FakeNvml::DRIVER_NOT_LOADED);
    configure(&rig, &format!("{cluster}[backend.udev]"));
    let _daemon = rig.daemon();
    eventually_eq(true, || rig.path("nfd/devplugd.default.udev").exists());
    assert_eq!(file(), before);
    nvml.set("gpu0/name", "Tesla T4");
    nvml.unset("error.nvmlInit_v2");
    eventually_eq(before.replace("NVIDIA-A100-SXM4-40GB", "Tesla-T4"), file);
    configure(&rig, "");
    eventually_eq(["other"], || file_names(&rig.path("nfd")));
}
