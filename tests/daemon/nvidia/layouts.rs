//! These tests put the driver where distributions and the GPU operator put it.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::cdi::{mounts, multiarch, name};
use super::*;
use crate::cdi::resolve;

/// Returns a host whose only driver has its libraries in `dir`, and a config that names no root.
fn host(dir: &str) -> (Rig, FakeNvml) {
    let rig = rig().with_driver_as_host_root();
    let nvml = rig.gpus(Gpus::TwoRoots);
    fs::remove_dir_all(rig.path("driver/usr")).unwrap();
    nvml.install_version(dir, FakeNvml::VERSION);
    rig.config(&format!("[backend.nvidia]\n{}", entry(GPUS, "nvidia", "cdi = true")));
    (rig, nvml)
}

fn link(rig: &Rig, path: &str, target: &str) {
    let path = rig.path("driver").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

/// Checks that the cards are healthy, and that a container gets the libcuda in `dir`.
#[track_caller]
fn expect_driver_in(rig: &Rig, dir: &str) {
    assert_eq!(rig.devices()["backends"][0]["reason"], Value::Null, "{dir}");
    let (kubelet, _daemon) = serve(rig, GPUS);
    kubelet.expect(GPUS, &list(&[true; 2]));
    assert_eq!(
        mounts(rig)["/usr/lib64/libcuda.so.1"],
        format!("/{dir}/libcuda.so.{}", FakeNvml::VERSION)
    );
}

#[test]
fn each_known_layout_gives_its_libraries_and_its_programs() {
    for (libraries, programs) in [
        ("usr/local/glibc/usr/lib", "usr/local/bin"),
        ("usr/local/lib", "usr/local/bin"),
        ("home/kubernetes/bin/nvidia/lib64", "home/kubernetes/bin/nvidia/bin"),
        ("usr/lib", "usr/bin"),
        ("usr/lib/nvidia/tesla", "usr/libexec/nvidia/tesla/bin"),
        ("opt/nvidia/current/usr/lib64", "opt/bin"),
        (&format!("{}/nvidia/current", &multiarch()[1..]), "usr/lib/nvidia/current"),
        ("run/nvidia/driver/usr/lib64", "run/nvidia/driver/usr/bin"),
    ] {
        let (rig, _nvml) = host(libraries);
        put(&rig.path("driver").join(programs).join("nvidia-smi"), "");
        expect_driver_in(&rig, libraries);
        assert_eq!(mounts(&rig)["/usr/bin/nvidia-smi"], format!("/{programs}/nvidia-smi"));
    }
}

#[test]
fn nixos_links_each_library_into_its_store() {
    let store = "nix/store/abc-nvidia-x11/lib";
    let (rig, _nvml) = host(store);
    link(&rig, "run/opengl-driver", "/nix/store/def-graphics-drivers");
    for name in file_names(&rig.path("driver").join(store)) {
        link(
            &rig,
            &format!("nix/store/def-graphics-drivers/lib/{name}"),
            &format!("/{store}/{name}"),
        );
    }
    expect_driver_in(&rig, store);
}

/// The real `ldconfig` writes the cache. `-r` needs the privilege to change the root.
#[test]
fn the_hosts_loader_cache_finds_any_other_place_past_a_library_that_does_not_load() {
    for format in ["new", "compat"] {
        let (rig, _nvml) = host("srv/gpu/lib");
        put(&rig.path("driver/usr/lib/libnvidia-ml.so.1"), "a library for another architecture");
        assert!(rig.run(&["devices", "--json"]).stdout.contains("/usr/lib/libnvidia-ml.so.1"));
        put(&rig.path("driver/etc/ld.so.conf"), "/srv/gpu/lib\n");
        let mut ldconfig = Command::new("unshare");
        ldconfig.args(["--map-root-user", "/sbin/ldconfig", "-X", "-c", format, "-r"]);
        let output = ldconfig.arg(rig.path("driver")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        expect_driver_in(&rig, "srv/gpu/lib");
    }
}

#[test]
fn the_operators_validator_says_which_driver_and_which_device_files_count() {
    let (rig, nvml) = host("opt/driver/usr/lib64");
    nvml.install();
    for name in ["nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1"] {
        put(&rig.path("driver/opt/driver/dev").join(name), "");
    }
    for (driver_root, dev_root, libraries, device_file) in [
        ("/opt/driver", "/opt/driver", "opt/driver/usr/lib64", "/opt/driver/dev/nvidia0"),
        ("/opt/driver", "/", "opt/driver/usr/lib64", "/dev/nvidia0"),
        ("/", "/", "usr/lib64", "/dev/nvidia0"),
    ] {
        let findings = format!(
            "IS_HOST_DRIVER=false\nNVIDIA_DRIVER_ROOT={driver_root}\nDRIVER_ROOT_CTR_PATH=/driver-root\nNVIDIA_DEV_ROOT={dev_root}\n"
        );
        put(&rig.path("driver/run/nvidia/validations/driver-ready"), findings);
        expect_driver_in(&rig, libraries);
        assert_eq!(resolve(&rig, &name("0")).unwrap()["deviceNodes"][0]["hostPath"], device_file);
    }
}
