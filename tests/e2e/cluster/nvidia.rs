//! These tests check that a fake NVIDIA driver reaches pods on a node with no container toolkit.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use devplug_testkit::{FakeNvml, Gpus, Signal, entry, eventually_eq, put, put_program};
use serde_json::json;

use crate::node::{Node, QUICK, container};

const GPUS: &str = "nvidia.com/gpu";
const LARGE: &str = "nvidia.com/mig-3g.20gb";

/// Returns a machine with whole cards and MIG devices. Its device files are real: a card's is
/// `/dev/zero` under another name.
fn machine(entries: &str) -> (Node, FakeNvml) {
    let node = Node::new(&["dev-root"]);
    let nvml = node.rig.gpus(Gpus::MixedMig);
    fs::create_dir_all("/dev/nvidia-caps").unwrap();
    for name in [
        "nvidia0",
        "nvidia1",
        "nvidia2",
        "nvidiactl",
        "nvidia-uvm",
        "nvidia-caps/nvidia-cap156",
        "nvidia-caps/nvidia-cap157",
    ] {
        node.mknod(&format!("/dev/{name}"), "1:5");
    }
    put_program(&node.rig.path("driver/usr/bin/nvidia-smi"), b"#!/bin/sh\necho smi\n");
    node.rig.config(&format!(
        "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{QUICK}\nhold_down = \"1s\"\n{entries}"
    ));
    (node, nvml)
}

#[test]
fn a_pod_loads_the_driver_by_name_from_two_resources_and_follows_an_upgrade() {
    let entries = entry(GPUS, "nvidia", "match.kind = \"gpu\"\ncdi = true")
        + &entry(LARGE, "nvidia", "match.profile = \"3g.20gb\"\ncdi_annotation = true");
    let (node, nvml) = machine(&entries);
    node.import_glibc_image();
    let daemon = node.rig.daemon();
    node.expect(GPUS, 1, 1);
    node.expect(LARGE, 1, 1);

    let script = "echo $(load libcuda.so.1 libcuda.so libnvidia-ml.so.1) $(nvidia-smi) $(cat /lib/firmware/nvidia/*/*) \
        $(cd /dev && head -qc1 nvidia[0-9] | wc -c && ls -d nvidia[0-9] nvidia-caps/*) $NVIDIA_VISIBLE_DEVICES";
    let seen = node.observe_in("glibc", json!({ GPUS: 1, LARGE: 1 }), script);
    let line = |version: &str| {
        format!(
            "loaded loaded loaded smi {version} 2 nvidia-caps/nvidia-cap156 nvidia-caps/nvidia-cap157 nvidia0 nvidia1 void\n"
        )
    };
    eventually_eq(line(FakeNvml::VERSION), seen);

    nvml.install_version("usr/lib64", "580.65.06");
    daemon.expect_count("the backend is up", 2);
    daemon.await_scans("nvidia");
    node.restart_observer();
    eventually_eq(line(FakeNvml::VERSION) + &line("580.65.06"), seen);

    let mut plain = container("main", json!({}), "load libcuda.so.1");
    plain["image"] = json!("localhost/glibc:test");
    node.create("plain", json!({ "restartPolicy": "Never", "containers": [plain] }));
    eventually_eq("Succeeded", || node.pod("plain", "{.status.phase}"));
    assert!(node.lab(&["kubectl", "logs", "plain"]).contains("cannot open shared object file"));
}

/// Adds what vLLM's image has: the real `ldconfig`, Mesa, and the compatibility libcuda of driver
/// 575, which its loader's cache lists first.
fn add_cuda_toolkit(node: &Node, root: &Path) {
    let ldconfig = fs::read("/sbin/ldconfig.real").or_else(|_| fs::read("/sbin/ldconfig"));
    put_program(&root.join("sbin/ldconfig"), &ldconfig.unwrap());
    put_program(
        &root.join("usr/local/cuda/compat/libcuda.so.575.51.03"),
        &[FakeNvml::CUDA, b"compat"].concat(),
    );
    put(&root.join("etc/ld.so.conf"), "include /etc/ld.so.conf.d/*.conf\n");
    put(&root.join("etc/ld.so.conf.d/00-cuda-compat.conf"), "/usr/local/cuda/compat\n");
    put_program(&root.join("usr/lib64/libGLX_mesa.so.0"), b"mesa");
    symlink("libGLX_mesa.so.0", root.join("usr/lib64/libGLX_indirect.so.0")).unwrap();
    node.lab(&["exec", "/sbin/ldconfig", "-r", root.to_str().unwrap()]);
}

/// `E2E_CDI_HOOK` can name the real `nvidia-cdi-hook`, in place of the lab's stand-in.
#[test]
fn the_right_libcuda_is_loaded_and_mesa_stays_with_hooks_and_without() {
    let (node, nvml) = machine("");
    node.import_glibc_image_as("cuda", |root| add_cuda_toolkit(&node, root));
    let script = r#"
        origin() { tail -c6 "$1" | grep -aq compat && echo compat || echo driver; }
        loaded() { origin "$(LD_DEBUG=libs load libcuda.so.1 2>&1 | sed -n 's/.*calling init: \(.*libcuda.*\)/\1/p')"; }
        cached=$(/sbin/ldconfig -p | sed -n 's/.*libcuda.so.1 .*=> //p' | head -n1)
        triton=${TRITON_LIBCUDA_PATH:-${cached%/*}}
        echo default=$(loaded) cuda-path=$(export LD_LIBRARY_PATH=/usr/local/nvidia/lib64; loaded) \
            cache=$(origin $cached) triton=$(origin $triton/libcuda.so.1) \
            $(load libcuda.so libnvidia-ml.so.1) $(cat /usr/lib64/libGLX_mesa.so.0 /usr/lib64/libGLX_indirect.so.0)"#;
    let stand_in = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/lab/cdi-hook");
    let hook = format!(
        "cdi_hook = {:?}",
        std::env::var("E2E_CDI_HOOK")
            .unwrap_or_else(|_| { fs::canonicalize(stand_in).unwrap().display().to_string() })
    );
    let old_toolkit = format!("{hook}\ndisable_cdi_hooks = \"enable-cuda-compat\"");
    let cases = [
        (
            "580.65.06",
            &*old_toolkit,
            "default=compat cuda-path=driver cache=compat triton=compat loaded loaded mesanvidia",
        ),
        (
            "580.65.06",
            "disable_cdi_hooks = \"all\"",
            "default=compat cuda-path=driver cache=compat triton=driver loaded loaded mesamesa",
        ),
        (
            "580.65.06",
            &hook,
            "default=driver cuda-path=driver cache=driver triton=driver loaded loaded mesanvidia",
        ),
        (
            "570.86.15",
            &hook,
            "default=compat cuda-path=compat cache=compat triton=compat loaded loaded mesanvidia",
        ),
    ];
    for (number, (version, settings, expected)) in cases.into_iter().enumerate() {
        nvml.install_version("usr/lib64", version).install_cuda(version);
        put_program(
            &node.rig.path(format!("driver/usr/lib64/libGLX_nvidia.so.{version}")),
            b"nvidia",
        );
        let entry = entry(GPUS, "nvidia", "match.kind = \"gpu\"\ncdi = true");
        node.rig.config(&format!(
            "[backend.nvidia]\ndriver_root = \"$RIG/driver\"\n{settings}\n{entry}"
        ));
        let daemon = node.rig.daemon();
        daemon.expect_log("registered with the kubelet", "resource", GPUS);
        node.expect(GPUS, 1, 1);
        let (name, mut main) =
            (format!("case-{number}"), container("main", json!({ GPUS: 1 }), script));
        main["image"] = json!("localhost/cuda:test");
        main["securityContext"] = json!({ "readOnlyRootFilesystem": true });
        node.create(&name, json!({ "restartPolicy": "Never", "containers": [main] }));
        eventually_eq("Succeeded", || {
            node.pod(&name, "{.status.phase}{.status.containerStatuses..message}")
        });
        assert_eq!(node.lab(&["kubectl", "logs", &name]), expected, "{version} {settings}");
        node.delete_pods();
    }
}

#[test]
fn an_xid_lowers_the_allocatable_count_across_restarts_and_a_reset_restores_it() {
    let (node, nvml) = machine(&entry(GPUS, "nvidia", ""));
    let mut daemon = node.rig.daemon();
    node.expect(GPUS, 5, 5);
    nvml.xid(1, 119);
    node.expect(GPUS, 5, 2);

    daemon.stop(Signal::SIGKILL);
    node.lab(&["restart-kubelet"]);
    daemon = node.rig.daemon();
    daemon.expect_log("registered with the kubelet", "resource", GPUS);
    let granted = node.output("healthy", json!({ GPUS: 2 }), "echo $NVIDIA_VISIBLE_DEVICES");
    assert!(
        granted.contains(&FakeNvml::uuid(0)) && granted.contains(&FakeNvml::mig_uuid(2, 0)),
        "{granted}"
    );
    node.expect(GPUS, 5, 2);
    nvml.reset(1);
    node.expect(GPUS, 5, 5);
}
