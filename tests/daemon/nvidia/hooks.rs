//! These tests cover which of NVIDIA's CDI hooks the spec calls. The lab runs them in containers.

use std::fs;

use super::cdi::{mounts, multiarch, name};
use super::*;
use crate::cdi::resolve_with_shared;

const DIR: &str = "/usr/lib/nvidia-host";
const ALL: &str = "enable-cuda-compat disable-device-node-modification update-application-profile";

/// Returns a machine whose host has the driver, and these programs with these contents.
fn host(settings: &str, programs: &[(&str, &str)]) -> Rig {
    let rig = rig().with_driver_as_host_root();
    rig.gpus(Gpus::BridgedPairs);
    put(&rig.path(format!("driver/usr/lib64/libGLX_nvidia.so.{}", FakeNvml::VERSION)), "");
    for (path, contents) in programs {
        put_program(&rig.path("driver").join(path), contents.as_bytes());
    }
    rig.config(&format!(
        "[backend.nvidia]\n{EAGER}\n{settings}\n{}",
        entry(GPUS, "nvidia", "cdi = true")
    ));
    rig
}

fn calls(edits: &Value) -> Vec<String> {
    let call = |hook: &Value| {
        assert_eq!(
            (&hook["hookName"], &hook["env"]),
            (&json!("createContainer"), &json!(["NVIDIA_CTK_DEBUG=false"]))
        );
        let args = hook["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        format!("{}: {}", hook["path"].as_str().unwrap(), Vec::from_iter(args).join(" "))
    };
    edits["hooks"].as_array().into_iter().flatten().map(call).collect()
}

/// Returns the calls that come with any GPU, without their links.
fn shared_calls(rig: &Rig) -> Vec<String> {
    let calls = calls(&resolve_with_shared(rig, &name("0")).unwrap().1);
    calls.iter().map(|call| call.split(" --link").next().unwrap().to_owned()).collect()
}

#[test]
fn with_hooks_each_library_is_mounted_once_and_its_other_names_are_links() {
    let rig = host("", &[("usr/bin/nvidia-cdi-hook", ALL), ("usr/bin/nvidia-ctk", ALL)]);
    put(&rig.tree.pci_dir(&FakeNvml::pci_address(0)).join("drm/renderD128/dev"), "");
    put(&rig.path("dev/dri/renderD128"), "");
    let _served = serve(&rig, GPUS);
    let version = FakeNvml::VERSION;
    let expected = [
        "create-symlinks",
        &format!("enable-cuda-compat --host-driver-version={version}"),
        &format!("update-ldcache --folder {DIR}"),
        "disable-device-node-modification",
        "update-application-profile",
    ];
    assert_eq!(
        shared_calls(&rig),
        expected.map(|call| format!("/usr/bin/nvidia-cdi-hook: nvidia-cdi-hook {call}"))
    );

    let libraries = Vec::from_iter(mounts(&rig).into_keys().filter(|path| path.contains(".so")));
    let stems = ["libGLX_nvidia", "libcuda", "libnvidia-gpucomp", "libnvidia-ml"];
    assert_eq!(libraries, stems.map(|stem| format!("{DIR}/{stem}.so.{version}")));
    let (own, shared) = resolve_with_shared(&rig, &name("0")).unwrap();
    let links = calls(&shared).remove(0) + " ";
    for link in [
        format!("{DIR}/libcuda.so.{version}::{DIR}/libcuda.so.1"),
        format!("{DIR}/libcuda.so.{version}::/usr/lib64/libcuda.so"),
        format!("{DIR}/libGLX_nvidia.so.{version}::{}/libGLX_indirect.so.0", multiarch()),
    ] {
        assert!(links.contains(&format!("--link {link} ")), "{link} in {links}");
    }
    assert!(libraries.iter().all(|mount| !links.contains(&format!("::{mount} "))), "{links}");
    let by_path = "--link ../renderD128::/dev/dri/by-path/pci-0000:a0:00.0-render";
    assert_eq!(
        calls(&own),
        [format!("/usr/bin/nvidia-cdi-hook: nvidia-cdi-hook create-symlinks {by_path}")]
    );
}

#[test]
fn only_the_hooks_that_the_toolkit_has_and_the_config_leaves_on_are_called() {
    let operator = "usr/local/nvidia/toolkit/nvidia-cdi-hook";
    let real = format!("{operator}.real");
    type Programs<'a> = &'a [(&'a str, &'a str)];
    let cases: [(&str, Programs, &str, &str); 5] = [
        (
            "",
            &[("usr/bin/nvidia-ctk", "")],
            "/usr/bin/nvidia-ctk: nvidia-ctk hook",
            "create update",
        ),
        (
            "",
            &[("usr/bin/nvidia-ctk", ALL), (operator, "#!/bin/sh"), (&real, "enable-cuda-compat")],
            "/usr/local/nvidia/toolkit/nvidia-cdi-hook: nvidia-cdi-hook",
            "create enable update",
        ),
        (
            "cdi_hook = \"/opt/own/hook\"\ndisable_cdi_hooks = \"enable-cuda-compat\"",
            &[("usr/bin/nvidia-ctk", ALL), ("opt/own/hook", ALL)],
            "/opt/own/hook: hook",
            "create update disable update",
        ),
        ("disable_cdi_hooks = [\"update-ldcache\"]", &[("usr/bin/nvidia-ctk", ALL)], "", ""),
        ("", &[], "", ""),
    ];
    for (settings, programs, start, expected) in cases {
        let rig = host(settings, programs);
        let _served = serve(&rig, GPUS);
        let calls = shared_calls(&rig);
        let verbs = calls
            .iter()
            .map(|call| call.strip_prefix(start).unwrap().trim().split('-').next().unwrap());
        assert_eq!(Vec::from_iter(verbs).join(" "), expected, "{calls:?}");
    }
}

#[test]
fn the_spec_follows_a_toolkit_that_comes_and_goes_and_never_covers_mesas_library() {
    let rig = host("", &[("usr/local/glibc/sbin/ldconfig", "")]);
    let _served = serve(&rig, GPUS);
    let indirect =
        || Vec::from_iter(mounts(&rig).into_keys().filter(|path| path.contains("indirect")));
    assert_eq!(indirect(), ["/usr/local/nvidia/lib64/libGLX_indirect.so.0"]);
    let env = resolve_with_shared(&rig, &name("0")).unwrap().1["env"].clone();
    assert_eq!(env[2], format!("TRITON_LIBCUDA_PATH={}", multiarch()));

    let program = rig.path("driver/usr/local/bin/nvidia-cdi-hook");
    put_program(&program, b"");
    eventually_eq(2, || shared_calls(&rig).len());
    assert!(
        shared_calls(&rig)[1].contains("--ldconfig-path /usr/local/glibc/sbin/ldconfig --folder")
    );
    assert_eq!(indirect(), [""; 0]);
    fs::remove_file(program).unwrap();
    eventually_eq(0, || shared_calls(&rig).len());
}

#[test]
fn a_hook_that_the_config_names_must_exist() {
    let rig = host("cdi_hook = \"/opt/nothing\"", &[("usr/bin/nvidia-ctk", ALL)]);
    let reason = rig.devices()["resources"][0]["devices"][0]["reason"].to_string();
    assert!(
        reason.contains("`cdi_hook` is no program") && reason.contains("/opt/nothing"),
        "{reason}"
    );
}
