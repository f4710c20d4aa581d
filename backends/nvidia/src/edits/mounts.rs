//! This module mounts the driver's files so that a container needs no hook.
//!
//! NVIDIA's toolkit mounts each library once, then runs `ldconfig` in the container. This module
//! mounts each library under all its names, in the directories that glibc searches by default.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use devplug_sdk::{Error, Mount};

use crate::nvml::library::Library;
use crate::root::{Root, multiarch_dir};

/// Libraries whose names start with these prefixes lack the driver's version.
const UNVERSIONED: [&str; 3] = ["libnvidia-api.", "libnvidia-egl-", "libnvidia-nvvm70."];
/// Programs open these names, but a driver may lack a symbolic link for them. Each is paired with
/// its library.
const ALIASES: [(&str, &str); 7] = [
    (CUDA, "libcuda"),
    ("libcuda.so", "libcuda"),
    ("libnvidia-ml.so.1", "libnvidia-ml"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow"),
    ("libGLX_indirect.so.0", "libGLX_nvidia"),
    ("gbm/nvidia-drm_gbm.so", "libnvidia-allocator"),
    ("vdpau/libvdpau_nvidia.so.1", "libvdpau_nvidia"),
];
const CUDA: &str = "libcuda.so.1";
/// CUDA's images have this in `LD_LIBRARY_PATH`, where Triton looks when `ldconfig -p` has no
/// libcuda.
const CUDA_IMAGE_DIR: &str = "/usr/local/nvidia/lib64";
const TOOL_DIRS: [&str; 5] = ["/usr/bin", "/usr/local/bin", "/bin", "/usr/sbin", "/sbin"];
const TOOLS: [&str; 7] = [
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
];
const FIRMWARE_DIRS: [&str; 4] =
    ["/lib/firmware/updates", "/lib/firmware", "/usr/lib/firmware", "/firmware"];
/// These directories contain files for graphics and OpenCL, which have `nvidia` in their names.
const DATA_DIRS: [&str; 8] = [
    "/usr/share/glvnd/egl_vendor.d",
    "/usr/share/egl/egl_external_platform.d",
    "/usr/share/X11/xorg.conf.d",
    "/etc/OpenCL/vendors",
    "/usr/lib/xorg/modules/drivers",
    "/usr/lib/xorg/modules/extensions",
    "/usr/lib64/xorg/modules/drivers",
    "/usr/lib64/xorg/modules/extensions",
];
/// Programs reach the driver's daemons through these paths.
const SOCKETS: [&str; 3] =
    ["/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket", "/tmp/nvidia-mps"];

/// The mounts from the driver's root, keyed by their path in the container. The first mount for a
/// path wins.
pub(super) struct DriverMounts<'a> {
    root: &'a Root,
    mounts: BTreeMap<String, Mount>,
}

impl<'a> DriverMounts<'a> {
    pub(super) fn new(root: &'a Root) -> Self {
        Self { root, mounts: BTreeMap::new() }
    }

    pub(super) fn into_mounts(self) -> Vec<Mount> {
        self.mounts.into_values().collect()
    }

    /// Mounts `source` at `target`, if it exists.
    pub(super) fn add(&mut self, source: &str, target: &str, read_only: bool) {
        if let Some(file) = self.root.resolve(source) {
            self.add_file(&file, target, read_only);
        }
    }

    pub(super) fn add_driver(&mut self, library: &Library) -> Result<(), Error> {
        let libraries = libraries(self.root, library);
        let cuda = libraries.get(CUDA).ok_or_else(|| {
            let dir = self.root.local(&library.path).with_file_name("");
            Error::Failed(format!("libcuda.so.{} is not in {}", library.version, dir.display()))
        })?;
        for name in [CUDA, "libcuda.so"] {
            self.add_file(cuda, &format!("{CUDA_IMAGE_DIR}/{name}"), true);
        }
        for dir in [&multiarch_dir(), "/usr/lib64"] {
            libraries
                .iter()
                .for_each(|(name, file)| self.add_file(file, &format!("{dir}/{name}"), true));
        }
        for dir in TOOL_DIRS {
            TOOLS.iter().for_each(|tool| {
                self.add(&format!("{dir}/{tool}"), &format!("/usr/bin/{tool}"), true)
            });
        }
        let firmware = format!("nvidia/{}", library.version);
        for dir in FIRMWARE_DIRS {
            self.add_all(&format!("{dir}/{firmware}"), &format!("/lib/firmware/{firmware}"), "gsp");
        }
        DATA_DIRS.iter().for_each(|dir| self.add_all(dir, dir, "nvidia"));
        self.add_all("/usr/share/nvidia", "/usr/share/nvidia", "nvoptix");
        // Both sources are mounted in one directory, or Vulkan would list each card twice.
        for (prefix, dir) in
            ["/etc", "/usr/share"].iter().flat_map(|p| [(p, "icd.d"), (p, "implicit_layer.d")])
        {
            self.add_all(
                &format!("{prefix}/vulkan/{dir}"),
                &format!("/etc/vulkan/{dir}"),
                "nvidia",
            );
        }
        SOCKETS.iter().for_each(|path| self.add(path, path, false));
        Ok(())
    }

    /// Mounts the files of a directory that have `word` in their names.
    fn add_all(&mut self, source: &str, target: &str, word: &str) {
        for name in self.root.names(source) {
            if name.contains(word) {
                self.add(&format!("{source}/{name}"), &format!("{target}/{name}"), true);
            }
        }
    }

    fn add_file(&mut self, file: &Path, target: &str, read_only: bool) {
        if let (Some(host_path), Ok(container_path)) = (self.root.on_host(file), target.parse()) {
            let mount = Mount { host_path, container_path, read_only };
            self.mounts.entry(target.to_owned()).or_insert(mount);
        }
    }
}

/// Maps each name of a library of the running driver to its file. A library's names are the
/// symbolic links to it.
fn libraries(root: &Root, library: &Library) -> BTreeMap<String, PathBuf> {
    // Debian keeps some libraries beside the links and others beside their targets.
    let places = [Some(library.path.clone()), root.resolve(&library.path)];
    let dirs =
        places.into_iter().flatten().flat_map(|path| ["", "vdpau"].map(|d| path.with_file_name(d)));
    let dirs: BTreeSet<PathBuf> = dirs.filter_map(|dir| root.resolve(dir)).collect();
    let entries: Vec<(&PathBuf, String)> = dirs
        .iter()
        .flat_map(|dir| root.names(dir).into_iter().map(move |name| (dir, name)))
        .collect();

    let suffix = format!(".so.{}", library.version);
    let stems: BTreeSet<&str> =
        entries.iter().filter_map(|(_, name)| name.strip_suffix(&suffix)).collect();
    let mut found: BTreeMap<String, PathBuf> = BTreeMap::new();
    for (dir, name) in &entries {
        let is_unversioned = UNVERSIONED.iter().any(|start| name.starts_with(start));
        if (is_unversioned || name.split_once(".so").is_some_and(|(stem, _)| stems.contains(stem)))
            && let Some(file) = root.resolve(dir.join(name))
            && (is_unversioned || file.to_string_lossy().ends_with(&suffix))
        {
            found.entry(name.clone()).or_insert(file);
        }
    }
    for (alias, stem) in ALIASES {
        if let Some(file) = found.get(&format!("{stem}{suffix}")).cloned() {
            found.entry(alias.to_owned()).or_insert(file);
        }
    }
    found
}
