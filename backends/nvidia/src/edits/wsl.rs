//! This module finds the driver that Windows shares with WSL 2.
//!
//! The libraries in WSL's own directory are small loaders. They ask Windows for the directory of the
//! driver in use, which is called its driver store, and load the rest from there.

use std::path::{Path, PathBuf};

use super::driver_files::{CUDA, DriverFiles};
use crate::driver::layout;
use crate::driver::root::Root;

/// This one device file stands for all GPUs.
pub(super) const DEVICE_FILE: &str = "dxg";
const STORES: &str = "/usr/lib/wsl/drivers";
const STORE_CUDA: &str = "libcuda.so.1.1";

/// Returns the directory of WSL's libraries, or `None` on any other system.
pub(crate) fn library_dir(root: &Root) -> Option<PathBuf> {
    Some(layout::in_known_dirs(root, "libdxcore.so").next()?.parent()?.to_owned())
}

/// Returns whether the driver in Windows is NVIDIA's.
pub(crate) fn has_driver(root: &Root, library_dir: &Path) -> bool {
    root.resolve(library_dir.join(CUDA)).is_some() || !stores(root).is_empty()
}

/// Adds the loaders, and every store of an NVIDIA driver, so that the one in use is among them.
pub(super) fn add_driver(files: &mut DriverFiles, library_dir: &Path) {
    let stores = stores(&files.root);
    for dir in stores.iter().map(String::as_str).chain([layout::WSL_LIBRARY_DIR]) {
        files.add(dir, dir, true);
    }
    add_dir(files, library_dir);
    if !files.libraries.contains_key(CUDA)
        && let Some(store) = stores.last().map(Path::new)
    {
        add_dir(files, store);
        [CUDA, "libcuda.so"]
            .iter()
            .for_each(|name| files.add_library(name, &store.join(STORE_CUDA)));
    }
}

fn add_dir(files: &mut DriverFiles, dir: &Path) {
    // Under NVIDIA's runtime, this directory also has the container's own libraries.
    let is_driver = |name: &&String| {
        name.contains(".so")
            && ["libcuda", "libnv", "libdxcore", "libd3d"]
                .iter()
                .any(|start| name.starts_with(start))
    };
    for name in files.root.names(dir).iter().filter(is_driver) {
        files.add_library(name, &dir.join(name));
    }
    files.add_programs(dir);
}

/// Returns the stores of NVIDIA's drivers, with the newest last. Windows keeps old ones.
fn stores(root: &Root) -> Vec<String> {
    let names = root.names(STORES).into_iter().filter(|name| name.to_lowercase().starts_with("nv"));
    let mut stores = Vec::from_iter(names.filter_map(|name| {
        let store = format!("{STORES}/{name}");
        let cuda = root.local(root.resolve(format!("{store}/{STORE_CUDA}"))?);
        Some((cuda.metadata().and_then(|file| file.modified()).ok(), store))
    }));
    stores.sort();
    stores.into_iter().map(|(_, store)| store).collect()
}
