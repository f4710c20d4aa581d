//! This module knows where distributions keep the driver's libraries and programs.

use std::path::{Path, PathBuf};

use devplug_sysfs::loader_cache;

use super::root::Root;

/// These directories are searched after those of the usual distributions.
const OTHER_LIBRARY_DIRS: [&str; 11] = [
    // Talos
    "/usr/local/glibc/usr/lib",
    "/usr/local/glibc/lib",
    "/usr/local/lib",
    // Container-Optimized OS, seen from the host's root and from the driver's own directory
    "/home/kubernetes/bin/nvidia/lib64",
    "/usr/local/nvidia/lib64",
    // Bottlerocket
    "/usr/lib/nvidia/tesla",
    // NixOS
    "/run/opengl-driver/lib",
    // Flatcar
    "/opt/nvidia/current/usr/lib64",
    WSL_LIBRARY_DIR,
    "/usr/local/lib64",
    "/",
];
pub(crate) const WSL_LIBRARY_DIR: &str = "/usr/lib/wsl/lib";
const PROGRAM_DIRS: [&str; 8] = [
    "/usr/bin",
    "/usr/local/bin",
    "/bin",
    "/usr/sbin",
    "/sbin",
    "/opt/bin",
    "/usr/libexec/nvidia/tesla/bin",
    "/usr/lib/nvidia/current",
];
/// The second cache is that of Talos up to 1.12.
const LOADER_CACHES: [&str; 2] = ["/etc/ld.so.cache", "/usr/local/glibc/etc/ld.so.cache"];

/// Returns the directory in which Debian and its derivatives keep this architecture's libraries.
pub(crate) fn multiarch_dir() -> String {
    let arch = std::env::consts::ARCH;
    format!("/usr/lib/{}-linux-gnu", if arch == "powerpc64" { "powerpc64le" } else { arch })
}

/// Returns the paths at which the known layouts have a library.
pub(crate) fn in_known_dirs<'a>(root: &'a Root, name: &'a str) -> impl Iterator<Item = PathBuf> {
    let multiarch = multiarch_dir();
    let usual =
        ["/usr/lib64", &multiarch, "/lib64", &multiarch["/usr".len()..], "/usr/lib", "/lib"];
    let debian = usual.iter().map(|dir| Path::new(dir).join("nvidia/current"));
    let dirs =
        usual.iter().map(PathBuf::from).chain(debian).chain(OTHER_LIBRARY_DIRS.map(PathBuf::from));
    let paths = Vec::from_iter(dirs.map(|dir| dir.join(name)));
    paths.into_iter().filter(|path| root.resolve(path).is_some())
}

/// Returns the paths at which the root has a library: those of the known layouts, and then those in
/// the root's own loader cache.
pub(crate) fn find_library<'a>(root: &'a Root, name: &'a str) -> impl Iterator<Item = PathBuf> {
    let caches = LOADER_CACHES.into_iter().filter_map(|cache| root.read(cache));
    let cached = caches.flat_map(move |cache| loader_cache::paths_of(&cache, name));
    in_known_dirs(root, name).chain(cached.filter(|path| root.resolve(path).is_some()))
}

/// Returns the directories that may have the programs of the driver whose libraries are in
/// `library_dir`. A driver with a prefix of its own has them in that prefix.
pub(crate) fn program_dirs(library_dir: &Path) -> impl Iterator<Item = PathBuf> {
    let own = [library_dir.with_file_name("bin"), library_dir.to_owned()];
    PROGRAM_DIRS.map(PathBuf::from).into_iter().chain(own)
}
