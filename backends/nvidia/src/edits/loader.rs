//! This module puts the driver's libraries where a container's dynamic loader finds them.
//!
//! With NVIDIA's hooks, each library is mounted once, and the hooks make its other names and rebuild
//! the loader's cache. Without them, each library is mounted under all of its names in directories
//! that the loader searches anyway.

use std::collections::BTreeMap;

use devplug_sdk::{CdiHook, Error, Merge, Mount, Variable};

use super::driver_files::{DriverFiles, GLX_INDIRECT};
use super::hooks::{Hook, HookProgram};
use crate::driver::layout::multiarch_dir;

/// No image lists this directory in `ld.so.conf`, so the hook puts it ahead of those that it lists.
const HOOK_DIR: &str = "/usr/lib/nvidia-host";
/// CUDA's images have this in `LD_LIBRARY_PATH`, which beats the cache. An older compatibility
/// libcuda that the image's cache lists therefore loses.
const CUDA_IMAGE_DIR: &str = "/usr/local/nvidia/lib64";
/// Some images use this file to put their compatibility libcuda ahead of any driver, even a newer
/// one. The hook `enable-cuda-compat` writes a file of its own where that is right.
const IMAGE_COMPAT_CONFIG: &str = "/etc/ld.so.conf.d/00-cuda-compat.conf";

/// The parts of a CDI entry that bring the driver.
pub(super) struct DriverEdits {
    pub(super) mounts: Vec<Mount>,
    pub(super) env: Vec<Variable>,
    pub(super) hooks: Vec<CdiHook>,
}

/// `version` is that of a driver which NVML manages.
pub(super) fn with_hooks(
    files: &DriverFiles,
    program: &HookProgram,
    version: Option<&str>,
) -> Result<DriverEdits, Error> {
    let mut mounts = files.mounts.clone();
    let mut links: BTreeMap<String, String> = BTreeMap::new();
    let compat = version.and_then(|version| {
        program.call(Hook::EnableCudaCompat, [format!("--host-driver-version={version}")])
    });
    // If no hook chooses between the two, the driver's libcuda must win, as it does without hooks.
    let own_dirs = [Some(HOOK_DIR), compat.is_none().then_some(CUDA_IMAGE_DIR)];
    for (name, file) in &files.libraries {
        let target = format!("{HOOK_DIR}/{}", file.file_name().unwrap_or_default().display());
        let Some(mount) = files.mount(file, &target) else { continue };
        mounts.entry(target.clone()).or_insert(mount);
        // Linkers and some programs look only in the default directories.
        for dir in default_dirs().iter().map(String::as_str).chain(own_dirs.into_iter().flatten()) {
            links.insert(format!("{dir}/{name}"), target.clone());
        }
    }
    // A link cannot replace a mount point.
    links.retain(|link, _| !mounts.contains_key(link));
    if compat.is_some() {
        links.insert(IMAGE_COMPAT_CONFIG.to_owned(), "/dev/null".to_owned());
    }
    let restrictions = [Hook::DisableDeviceNodeModification, Hook::UpdateApplicationProfile];
    let hooks = [program.create_symlinks(&links), compat, program.update_loader_cache(HOOK_DIR)]
        .into_iter()
        .chain(restrictions.map(|hook| version.and_then(|_| program.call(hook, []))));
    Ok(DriverEdits {
        mounts: mounts.into_values().collect(),
        env: vec![Variable::new("NVIDIA_CTK_LIBCUDA_DIR", HOOK_DIR, Merge::Set)?],
        hooks: hooks.flatten().collect(),
    })
}

pub(super) fn without_hooks(files: &DriverFiles) -> Result<DriverEdits, Error> {
    let mut mounts = files.mounts.clone();
    for dir in default_dirs().iter().map(String::as_str).chain([CUDA_IMAGE_DIR]) {
        // An image's own file of this name is a link to Mesa's library, which a mount would cover.
        let is_safe = |name: &str| name != GLX_INDIRECT || dir == CUDA_IMAGE_DIR;
        for (name, file) in files.libraries.iter().filter(|(name, _)| is_safe(name)) {
            let target = format!("{dir}/{name}");
            if let Some(mount) = files.mount(file, &target) {
                mounts.entry(target).or_insert(mount);
            }
        }
    }
    // Triton otherwise looks only in the loader's cache and in `LD_LIBRARY_PATH`.
    let env = ["NVIDIA_CTK_LIBCUDA_DIR", "TRITON_LIBCUDA_PATH"]
        .map(|name| Variable::new(name, multiarch_dir(), Merge::Set));
    Ok(DriverEdits {
        mounts: mounts.into_values().collect(),
        env: env.into_iter().collect::<Result<_, _>>()?,
        hooks: Vec::new(),
    })
}

/// glibc searches one of these directories with no setup, depending on the image's distribution.
fn default_dirs() -> [String; 2] {
    [multiarch_dir(), "/usr/lib64".to_owned()]
}
