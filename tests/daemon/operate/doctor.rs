use std::fs;
use std::os::unix::net::UnixListener;

use super::*;

/// Returns each finding of `check` as `severity: message => fix`.
fn findings(rig: &Rig, check: &str) -> String {
    let outcome = rig.run(&["doctor", "--json", "--host-root", rig.path("host").to_str().unwrap()]);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let all = report["findings"].as_array().unwrap();
    let is_bad =
        |finding: &Value| ["warning", "error"].contains(&finding["severity"].as_str().unwrap());
    assert!(all.iter().all(|finding| is_bad(finding) == finding["fix"].is_string()), "{report}");
    assert_eq!(outcome.status, i32::from(all.iter().any(|finding| finding["severity"] == "error")));
    let line = |one: &Value| {
        let [severity, message, fix] =
            ["severity", "message", "fix"].map(|key| one[key].as_str().unwrap_or(""));
        format!("{severity}: {message} => {fix}\n")
    };
    all.iter().filter(|finding| finding["check"] == check).map(line).collect()
}

#[test]
fn it_follows_a_node_from_nothing_to_serving_and_changes_nothing() {
    let rig = rig_with_vfs("");
    let before = file_names(&rig.path(""));
    expect_all(&findings(&rig, "plugin_dir"), &["error:", "--plugin-dir"]);
    expect_all(&findings(&rig, "pod_resources"), &["warning:", "--kubelet-root"]);
    assert_eq!(file_names(&rig.path("")), before);
    let mut kubelet = rig.kubelet();
    kubelet.stop();
    expect_all(&findings(&rig, "kubelet"), &["error:", "a stopped one left this socket"]);
    kubelet.start();
    expect_all(&findings(&rig, "daemon"), &["warning: no daemon", "devplugd run"]);
    assert_eq!(kubelet.resources(), [""; 0]);

    let daemon = rig.daemon();
    daemon.expect_count("registered with the kubelet", 1);
    let lines = [
        "ok kubelet it listens",
        "ok daemon",
        "ok rivals",
        "ok backend sriov finds 3 devices",
        "- iommu",
        "- nvml",
        "- cdi",
        " uevents ",
        " rtnetlink ",
    ];
    expect_all(&text(&rig, &["doctor"]), &lines);
    rig.config("[backend.sriov]\ntimeut = 1");
    expect_all(&findings(&rig, "config"), &["error:", "line 2", "did you mean `timeout`?"]);
    expect_all(&findings(&rig, "backend"), &["ok: sriov"]);
}

#[test]
fn it_knows_what_vfio_needs() {
    let rig = rig_with_vfs("match.driver = \"vfio-pci\"");
    expect_all(&findings(&rig, "vfio"), &["error:", "modprobe vfio-pci"]);
    expect_all(&findings(&rig, "resources"), &["warning:", "devplugd explain example.com/vf"]);
    rig.tree.bind(FIRST, Some("vfio-pci"));
    expect_all(
        &(findings(&rig, "vfio") + &findings(&rig, "iommu")),
        &["ok: the driver", "ok: the kernel has 2 groups"],
    );
    put(&rig.path("sys/kernel/iommu_groups/100/name"), "vfio-noiommu\n");
    expect_all(&findings(&rig, "iommu"), &["warning: VFIO runs with no IOMMU"]);
    fs::remove_dir_all(rig.path("sys/kernel/iommu_groups")).unwrap();
    expect_all(&findings(&rig, "iommu"), &["error:", "intel_iommu=on"]);
    fs::remove_dir_all(rig.tree.pci_dir(PF).join("net/ens1f0")).unwrap();
    expect_all(&findings(&rig, "rtnetlink"), &["warning:", "hostNetwork"]);
}

#[test]
fn each_failure_of_nvml_has_its_own_fix() {
    let rig = rig();
    rig.config(NVIDIA);
    let nvml = rig.nvml(2);
    expect_all(&findings(&rig, "nvml"), &["error:", "install the driver"]);
    nvml.install();
    for (code, fix) in [
        (FakeNvml::DRIVER_NOT_LOADED, "modprobe nvidia"),
        (FakeNvml::VERSION_MISMATCH, "reboot"),
        (FakeNvml::NO_PERMISSION, "run privileged"),
        (FakeNvml::UNKNOWN, "nvidia-smi"),
    ] {
        nvml.set("error", code);
        expect_all(findings(&rig, "nvml").split_once("=>").unwrap().1, &[fix]);
    }
    nvml.unset("error");
    expect_all(&findings(&rig, "nvml"), &["ok: nvidia finds 2 devices"]);
}

#[test]
fn a_library_brings_its_own_check_and_fixes() {
    let rig = rig();
    rig.config("[backend.acme]\nlibrary = \"$RIG/libacme.so\"");
    let install = |macros: &[&str]| {
        let source = ["-Icrates/sdk/include", "tests/kit/checked.c"];
        rig.compile("libacme.so", &[&source, macros].concat());
    };
    install(&[]);
    assert_eq!(findings(&rig, "acme-driver"), "ok: acme finds 0 devices => \n");
    assert_eq!(findings(&rig, "backend"), "");
    assert_eq!(findings(&rig, "nvml"), "skipped: the NVIDIA backend is off => \n");
    for (error, is_waiting, fix) in [
        ("the module is not loaded", true, "run `modprobe acme`"),
        ("no firmware yet", true, "provide what it waits for; it then starts by itself"),
        ("the card is too hot", false, "run `acme-smi`"),
    ] {
        install(&[&format!("-DERROR={error:?}"), &format!("-DWAITING={is_waiting}")]);
        let expected = format!("error: acme offers nothing: {error} => {fix}\n");
        assert_eq!(findings(&rig, "acme-driver"), expected);
    }
    install(&["-DNAME=\"a b\""]);
    expect_all(&findings(&rig, "backend"), &["error:", "is not a name", "devplugd verify"]);

    // This library has ABI 1.0, which has no such check.
    rig.faulty("libacme.so", &[]);
    assert_eq!(findings(&rig, "backend"), "ok: acme finds 2 devices => \n");
}

#[test]
fn it_finds_what_would_keep_cdi_devices_from_a_container() {
    let rig = rig_with_vfs("cdi = true");
    let _both = serve(&rig);
    expect_all(&findings(&rig, "cdi"), &["ok:", "not known"]);
    let runtime = |is_on: bool| {
        let text = format!("[plugins.\"io.containerd.grpc.v1.cri\"]\nenable_cdi = {is_on}");
        put(&rig.path("host/etc/containerd/config.toml"), text);
    };
    runtime(false);
    expect_all(&findings(&rig, "cdi"), &["error:", "enable_cdi = true"]);
    runtime(true);
    put(&rig.path("host/etc/cdi/other.yaml"), "kind: other.com/x\n");
    expect_all(&findings(&rig, "cdi"), &["ok:", "containerd has CDI on"]);
    put(
        &rig.path("host/etc/cdi/old.yaml"),
        "cdiVersion: 0.5.0\nkind: example.com/net-pci\ndevices: []\n",
    );
    expect_all(
        &findings(&rig, "cdi"),
        &["warning:", "old.yaml has the kind example.com/net-pci too"],
    );
}

#[test]
fn a_rival_is_known_by_its_devices_or_its_socket_and_a_neighbour_is_none() {
    let rig = rig_with_vfs("");
    let kubelet = rig.kubelet();
    let other = |name: &str, instance: &str| {
        let config = rig.other_config("other.toml", &sriov(&entry(name, "sriov", "")));
        let daemon = rig.daemon_with(&[&config, "--instance", instance]);
        kubelet.expect(name, BOTH);
        daemon
    };
    let _neighbour = other("b.com/vf", "neighbour");
    expect_all(&findings(&rig, "rivals"), &["ok: 1 socket under other names"]);
    let socket =
        UnixListener::bind(rig.path("kubelet/device-plugins/example.com_vf.sock")).unwrap();
    expect_all(
        &findings(&rig, "rivals"),
        &["error: another plugin serves example.com/vf", "example.com_vf.sock"],
    );
    drop(socket);
    eventually_eq(true, || findings(&rig, "rivals").starts_with("ok:"));
    let _rival = other(VFS, "rival");
    expect_all(&findings(&rig, "rivals"), &["error: another plugin serves example.com/vf"]);
}
