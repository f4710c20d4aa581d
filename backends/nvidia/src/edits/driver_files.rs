//! This module collects the files of the driver that a container needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use devplug_sdk::{Error, Mount};

use crate::driver::layout;
use crate::driver::root::Root;

/// Libraries whose names start with these prefixes lack the driver's version.
const UNVERSIONED: [&str; 3] = ["libnvidia-api.", "libnvidia-egl-", "libnvidia-nvvm70."];
/// Programs open these names, but a driver may lack a symbolic link for them. Each is paired with
/// its library.
const ALIASES: [(&str, &str); 7] = [
    (CUDA, "libcuda"),
    ("libcuda.so", "libcuda"),
    ("libnvidia-ml.so.1", "libnvidia-ml"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow"),
    (GLX_INDIRECT, "libGLX_nvidia"),
    ("gbm/nvidia-drm_gbm.so", "libnvidia-allocator"),
    ("vdpau/libvdpau_nvidia.so.1", "libvdpau_nvidia"),
];
pub(super) const CUDA: &str = "libcuda.so.1";
pub(super) const GLX_INDIRECT: &str = "libGLX_indirect.so.0";
const PROGRAMS: [&str; 7] = [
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

/// A collection of files from the driver's root. The first file for a name or a path wins.
#[derive(Debug)]
pub(super) struct DriverFiles {
    pub(super) root: Root,
    /// The file for each name by which programs open a library.
    pub(super) libraries: BTreeMap<String, PathBuf>,
    /// The file for each of the driver's programs.
    pub(super) programs: BTreeMap<String, PathBuf>,
    /// The files with a fixed place in the container, by that path.
    pub(super) mounts: BTreeMap<String, Mount>,
}

impl DriverFiles {
    pub(super) fn new(root: &Root) -> Self {
        let (libraries, programs, mounts) = Default::default();
        Self { root: root.clone(), libraries, programs, mounts }
    }

    /// Mounts `source` at `target`, if it exists.
    pub(super) fn add(&mut self, source: impl AsRef<Path>, target: &str, read_only: bool) {
        let mount = self.root.resolve(source).and_then(|file| self.mount(&file, target));
        if let Some(mount) = mount {
            self.mounts.entry(target.to_owned()).or_insert(Mount { read_only, ..mount });
        }
    }

    /// Returns a read-only mount of a resolved file.
    pub(super) fn mount(&self, file: &Path, target: &str) -> Option<Mount> {
        Some(Mount {
            host_path: self.root.on_host(file)?,
            container_path: target.parse().ok()?,
            read_only: true,
        })
    }

    /// Adds a library under `name`, if it exists.
    pub(super) fn add_library(&mut self, name: &str, source: &Path) {
        if let Some(file) = self.root.resolve(source) {
            self.libraries.entry(name.to_owned()).or_insert(file);
        }
    }

    /// Adds the programs of the driver whose libraries are in `library_dir`.
    pub(super) fn add_programs(&mut self, library_dir: &Path) {
        let dirs = layout::program_dirs(library_dir).filter_map(|dir| self.root.resolve(dir));
        let dirs = Vec::from_iter(dirs);
        for program in PROGRAMS {
            let paths = dirs.iter().map(|dir| dir.join(program));
            // One look at the name rules out most places, with no walk along the path.
            let status = |path: &PathBuf| self.root.found(self.root.local(path).symlink_metadata());
            let mut paths = paths.filter(|path| status(path).is_some());
            if let Some(file) = paths.find_map(|path| self.root.resolve(path)) {
                self.add(&file, &format!("/usr/bin/{program}"), true);
                self.programs.entry(program.to_owned()).or_insert(file);
            }
        }
    }

    /// Adds the driver of this version, whose NVML is at `library`.
    pub(super) fn add_driver(&mut self, library: &Path, version: &str) -> Result<(), Error> {
        let dir = library.parent().unwrap_or(library);
        self.libraries = libraries(&self.root, library, version);
        if !self.libraries.contains_key(CUDA) {
            let dir = self.root.local(dir);
            return Err(Error::Failed(format!("libcuda.so.{version} is not in {}", dir.display())));
        }
        self.add_programs(dir);
        // A driver with a prefix of its own keeps its other files there too.
        let prefix = dir.parent().unwrap_or(dir).to_string_lossy();
        let firmware = format!("nvidia/{version}");
        for dir in FIRMWARE_DIRS.into_iter().chain([format!("{prefix}/firmware").as_str()]) {
            self.add_all(&format!("{dir}/{firmware}"), &format!("/lib/firmware/{firmware}"), "gsp");
        }
        DATA_DIRS.iter().for_each(|dir| self.add_all(dir, dir, "nvidia"));
        self.add_all("/usr/share/nvidia", "/usr/share/nvidia", "nvoptix");
        // All sources are mounted in one directory, or Vulkan would list each card twice.
        for (prefix, dir) in ["/etc", "/usr/share", &prefix, &format!("{prefix}/share")]
            .iter()
            .flat_map(|p| [(p, "icd.d"), (p, "implicit_layer.d")])
        {
            self.add_all(
                &format!("{prefix}/vulkan/{dir}"),
                &format!("/etc/vulkan/{dir}"),
                "nvidia",
            );
        }
        Ok(())
    }

    /// Adds the sockets of the driver's daemons.
    pub(super) fn add_sockets(&mut self) {
        SOCKETS.iter().for_each(|path| self.add(path, path, false));
    }

    /// Mounts the files of a directory that have `word` in their names.
    fn add_all(&mut self, source: &str, target: &str, word: &str) {
        for name in self.root.names(source) {
            if name.contains(word) {
                self.add(format!("{source}/{name}"), &format!("{target}/{name}"), true);
            }
        }
    }
}

/// Maps each name of a library of the running driver to its file. A library's names are the
/// symbolic links to it.
fn libraries(root: &Root, library: &Path, version: &str) -> BTreeMap<String, PathBuf> {
    // Debian keeps some libraries beside the links and others beside their targets.
    let places = [Some(library.to_owned()), root.resolve(library)];
    let dirs =
        places.into_iter().flatten().flat_map(|path| ["", "vdpau"].map(|d| path.with_file_name(d)));
    let dirs: BTreeSet<PathBuf> = dirs.filter_map(|dir| root.resolve(dir)).collect();
    let entries: Vec<(&PathBuf, String)> = dirs
        .iter()
        .flat_map(|dir| root.names(dir).into_iter().map(move |name| (dir, name)))
        .collect();

    let suffix = format!(".so.{version}");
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
