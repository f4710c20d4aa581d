//! This module removes an instance's files, and prints their paths. All of its functions block.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use devplug_boot_service::BootService;
use devplug_node::Layout;
use devplug_status::escape::printable;
use walkdir::WalkDir;

use super::records::Records;
use crate::commands::exit::Exit;
use crate::commands::output;

/// Removes the files. The records go last, so that a second attempt finds what the first has left.
pub(super) fn remove(
    layout: &Arc<Layout>,
    records: &Records,
    dead_sockets: Vec<PathBuf>,
    nfd_dir: Option<&Path>,
) -> Result<(), String> {
    remove_boot_service(layout)?;
    let specs = list(&layout.cdi_dir, |name| name.starts_with(&layout.instance_cdi_prefix()))?;
    let label_prefix = layout.feature_file_prefix();
    let labels =
        nfd_dir.map(|dir| list(dir, |name| name.starts_with(&label_prefix))).transpose()?;
    let state = list(&layout.instance_state_dir(), is_state)?;
    let files = dead_sockets.iter().chain(&records.files).chain(&specs);
    for path in files.chain(labels.iter().flatten()).chain(&state) {
        report(path, fs::remove_file(path))?;
    }

    let instance_dir = layout.instance_dir();
    for entry in WalkDir::new(&instance_dir).min_depth(1).contents_first(true).sort_by_file_name() {
        match entry {
            Ok(dir) if dir.file_type().is_dir() => report(dir.path(), fs::remove_dir(dir.path()))?,
            Ok(file) => report(file.path(), fs::remove_file(file.path()))?,
            Err(error) if error.io_error().is_some_and(is_absent) => {}
            Err(error) => return Err(error.to_string()),
        }
    }
    // A directory stays if it is a mount point, as the state directory is in a pod, or if it has
    // another's files.
    let state_dir = layout.instance_state_dir();
    for dir in [&*state_dir, &instance_dir].into_iter().chain(instance_dir.parent()) {
        if fs::remove_dir(dir).is_ok() {
            report(dir, Ok(()))?;
        }
    }
    Ok(())
}

pub(super) fn remove_boot_service(layout: &Arc<Layout>) -> Result<(), String> {
    let removed = BootService::new(layout).remove().map_err(|error| error.to_string())?;
    removed.iter().try_for_each(|path| report(path, Ok(())))
}

/// Returns whether a daemon gives this name to files in its state directory. Other files stay, so
/// that a wrong `--state-dir` cannot cost a whole tree.
fn is_state(name: &str) -> bool {
    [".json", ".lock"].iter().any(|suffix| name.ends_with(suffix))
        || name.contains(".json.damaged-")
        || name.starts_with(".tmp")
}

/// Returns the files in `dir` whose names are wanted, in order.
fn list(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>, String> {
    let entries = match fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(error) if is_absent(&error) => Vec::new(),
        Err(error) => return Err(format!("cannot read {}: {error}", dir.display())),
    };
    let wanted = entries.iter().filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
    let files = wanted.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut paths = Vec::from_iter(files.map(fs::DirEntry::path));
    paths.sort();
    Ok(paths)
}

fn report(path: &Path, removal: io::Result<()>) -> Result<(), String> {
    match removal {
        Ok(()) => {
            output::print(&printable(&format!("removed {}", path.display())), Exit::Success);
            Ok(())
        }
        Err(error) if is_absent(&error) => Ok(()),
        Err(error) => Err(format!("cannot remove {}: {error}", path.display())),
    }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}
