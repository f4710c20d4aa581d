//! This module reads the lists in which a Tegra system names the files that a container needs.

use std::path::Path;

use devplug_sdk::Error;

use super::driver_files::DriverFiles;
use crate::driver::root::{Root, glob_below};

pub(crate) const RELEASE: &str = "/etc/nv_tegra_release";
const LIST_DIR: &str = "/etc/nvidia-container-runtime/host-files-for-container.d";
const LISTS: [&str; 3] = ["devices.csv", "drivers.csv", "l4t.csv"];
/// The host's `ld.so.conf` names directories with these names, but an image's need not.
const LIBRARY_DIRS: [&str; 3] = ["nvidia", "tegra", "tegra-egl"];

/// Returns the globs of the device files, relative to `/dev`.
pub(super) fn device_files(root: &Root) -> Vec<String> {
    paths(root, &["dev"])
        .iter()
        .filter_map(|path| path.strip_prefix("/dev/"))
        .map(str::to_owned)
        .collect()
}

pub(super) fn add_driver(files: &mut DriverFiles) -> Result<(), Error> {
    let root = files.root.clone();
    for pattern in paths(&root, &["lib", "sym", "dir"]) {
        // A glob would follow an absolute link out of the root.
        let matches = match pattern.contains(['*', '?', '[']) {
            true => Vec::from_iter(
                glob_below(&root.local_dir, &pattern[1..]).iter().map(|path| format!("/{path}")),
            ),
            false => vec![pattern],
        };
        for path in matches {
            files.add(&path, &path, true);
            if let Some(name) = library_name(path.as_ref()) {
                files.add_library(name, path.as_ref());
            }
        }
    }
    if files.mounts.is_empty() {
        let dir = root.local(LIST_DIR);
        return Err(Error::Failed(format!(
            "no list in {} names a file of the driver",
            dir.display()
        )));
    }
    // The lists leave it to `ldconfig` to make the name by which programs open libcuda.
    if let Some(cuda) = files.libraries.get("libcuda.so.1.1").cloned() {
        ["libcuda.so.1", "libcuda.so"].iter().for_each(|name| files.add_library(name, &cuda));
    }
    files.add(RELEASE, RELEASE, true);
    Ok(())
}

fn library_name(path: &Path) -> Option<&str> {
    let dir = path.parent()?.file_name()?.to_str()?;
    path.file_name()?.to_str().filter(|name| name.contains(".so") && LIBRARY_DIRS.contains(&dir))
}

/// Returns the paths of the lines `<type>, <path>` that have one of these types. NVIDIA's toolkit
/// skips any line that it cannot read, and so does this.
fn paths(root: &Root, types: &[&str]) -> Vec<String> {
    let mut paths = Vec::new();
    for bytes in LISTS.iter().filter_map(|list| root.read(format!("{LIST_DIR}/{list}"))) {
        let text = String::from_utf8_lossy(&bytes);
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once(','));
        let wanted =
            lines.filter(|(kind, _)| types.contains(&kind.trim())).map(|(_, path)| path.trim());
        paths.extend(wanted.filter(|path| path.starts_with('/')).map(str::to_owned));
    }
    paths
}
