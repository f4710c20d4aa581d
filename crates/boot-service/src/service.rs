//! This module installs, examines and removes the files of the boot service. All of its functions
//! block.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use devplug_node::atomic_write::{link_atomically, write_durably};
use devplug_node::state::file::{decode, encode};
use devplug_node::{BOOT_ID, Layout, Stored};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::error::Error;
use crate::image::Image;
use crate::pod::Pod;
use crate::unit::{KUBELET_UNITS, PROGRAM, Units};

const UNIT_DIR: &str = "/etc/systemd/system";
const DIR: &str = "boot-service";
const INSTALLED: &str = "installed.json";
const STARTED: &str = "started.json";
const COPY_PREFIX: &str = "image-";

/// The record of the latest installation.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Installed {
    /// The UID of the pod that installed the service.
    pod: String,
    /// The name of the image's copy, and the number of its files.
    copy: String,
    files: usize,
    /// The boot during which the service was first installed.
    first_boot: Option<String>,
}

impl Stored for Installed {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of the boot service";
}

/// The record of the latest boot in which the service got ready.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Started {
    boot: Option<String>,
}

impl Stored for Started {
    const VERSION: u32 = 1;
    const NAME: &str = "the record of the boot service's start";
}

/// What the files say of the next boot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    /// The service is not installed.
    Absent,
    /// This file of the service is missing.
    Incomplete(PathBuf),
    /// The service was installed before this boot, and did not get ready in it.
    DidNotStart,
    /// No unit is enabled that is known to run the kubelet.
    UnknownKubelet,
    /// The service is installed, and has not failed.
    Ready {
        /// Whether it ran in this boot.
        has_run: bool,
    },
}

/// The boot service of one instance.
#[derive(Debug, Clone)]
pub struct BootService {
    layout: Arc<Layout>,
    dir: PathBuf,
    unit_dir: PathBuf,
    /// The name of the daemon's unit.
    pub name: String,
    mkdir_name: String,
}

impl BootService {
    /// Names the service's files, which need not exist.
    pub fn new(layout: &Arc<Layout>) -> Self {
        Self {
            layout: Arc::clone(layout),
            dir: layout.instance_state_dir().join(DIR),
            unit_dir: layout.host_file(UNIT_DIR),
            name: format!("devplugd-boot.{}.service", layout.instance),
            mkdir_name: format!("devplugd-boot.{}.mkdir.service", layout.instance),
        }
    }

    /// Brings the service in line with this process's pod, whose UID is `uid`. Returns whether that
    /// changed a file. The unit names the new copy only once it is complete, so a power cut leaves
    /// either the old service or the new.
    pub fn install(&self, pod: &Pod, uid: &str) -> Result<bool, Error> {
        let state_dir = self.layout.instance_state_dir();
        let on_host = pod.mounts.iter().find(|mount| Path::new(&mount.mount_path) == state_dir);
        let on_host = on_host.ok_or_else(|| {
            Error(format!("{} is not among the pod's mounts of the host", state_dir.display()))
        })?;
        let _lock = self.lock()?;
        let (image, old) = (Image::list(&pod.image)?, self.read::<Installed>(INSTALLED));
        let is_current =
            |old: &&Installed| old.files == image.len() && image.is_in(&self.dir.join(&old.copy));
        let copy = match old.as_ref().filter(is_current) {
            Some(old) => old.copy.clone(),
            None => self.copy(&image)?,
        };
        let units = Units {
            layout: &self.layout,
            pod,
            root: format!("{}/{DIR}/{copy}", on_host.path),
            mkdir_name: &self.mkdir_name,
            kubelet_units: self.kubelet_units().into_iter().collect(),
        };
        let has_changed = write(&self.unit_dir.join(&self.mkdir_name), units.mkdir().as_bytes())?
            | write(&self.unit_dir.join(&self.name), units.daemon().as_bytes())?
            | self.enable()?;
        let first_boot = old.map_or_else(|| BOOT_ID.clone(), |old| old.first_boot);
        let new = Installed { pod: uid.to_owned(), copy, files: image.len(), first_boot };
        self.save(INSTALLED, &new)?;
        let is_outdated = |name: &String| name.starts_with(COPY_PREFIX) && *name != new.copy;
        names(&self.dir, 1)
            .filter(is_outdated)
            .try_for_each(|name| remove(&self.dir.join(name)).map(drop))?;
        Ok(has_changed)
    }

    /// Removes the service, and returns the paths that it had. The units go first, because the
    /// service itself cannot remove the directories on which it has mounts.
    pub fn remove(&self) -> Result<Vec<PathBuf>, Error> {
        let _lock = self.exists().then(|| self.lock()).transpose()?;
        let units = [&self.name, &self.mkdir_name].map(|name| self.unit_dir.join(name));
        let mut removed = Vec::new();
        for path in [self.link()].into_iter().chain(units).chain([self.dir.clone()]) {
            removed.extend(remove(&path)?.then_some(path));
        }
        Ok(removed)
    }

    /// Returns whether any of the service's files are in the state directory.
    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    /// Returns the UID of the pod that installed the service.
    pub fn pod(&self) -> Option<String> {
        Some(self.read::<Installed>(INSTALLED)?.pod)
    }

    /// Returns whether the kubelet has deleted that pod. Only the service itself can see that.
    pub fn is_pod_gone(&self) -> bool {
        let pods = self.layout.kubelet_root.join("pods");
        self.pod().is_some_and(|uid| pods.is_dir() && !pods.join(uid).exists())
    }

    /// Records that the service has got ready in this boot.
    pub fn record_start(&self) -> Result<(), Error> {
        self.save(STARTED, &Started { boot: BOOT_ID.clone() })
    }

    /// Looks at the service's files, and changes none.
    pub fn condition(&self) -> Condition {
        let Some(installed) = self.read::<Installed>(INSTALLED) else { return Condition::Absent };
        let program = self.dir.join(&installed.copy).join(PROGRAM);
        if let Some(missing) = [program, self.link()].into_iter().find(|path| !path.exists()) {
            return Condition::Incomplete(missing);
        }
        let has_run = self.read::<Started>(STARTED).is_some_and(|last| last.boot == *BOOT_ID);
        let (kubelet_units, drop_ins) = (self.kubelet_units(), format!("{}.d", self.name));
        if !has_run && installed.first_boot != *BOOT_ID {
            Condition::DidNotStart
        } else if !names(&self.unit_dir, 2)
            .any(|one| kubelet_units.contains(&one) || one == drop_ins)
        {
            Condition::UnknownKubelet
        } else {
            Condition::Ready { has_run }
        }
    }

    /// Returns whether a unit of this name starts at boot.
    pub fn is_enabled(&self, unit: &str) -> bool {
        self.link().with_file_name(unit).is_symlink()
    }

    /// k3s's installer can put a suffix of the admin's choice on the name of its unit.
    fn kubelet_units(&self) -> BTreeSet<String> {
        let is_k3s = |name: &String| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            name.starts_with("k3s-") && name.ends_with(".service") && name.chars().all(is_plain)
        };
        names(&self.unit_dir, 1).filter(is_k3s).chain(KUBELET_UNITS.map(str::to_owned)).collect()
    }

    fn link(&self) -> PathBuf {
        self.unit_dir.join("multi-user.target.wants").join(&self.name)
    }

    /// Does what `systemctl enable` does. Returns whether that was needed.
    fn enable(&self) -> Result<bool, Error> {
        let link = self.link();
        if link.exists() {
            return Ok(false);
        }
        link_atomically(&link, &Path::new("..").join(&self.name))
            .and_then(|()| File::open(link.with_file_name(""))?.sync_all())
            .map_err(Error::at("write", &link))?;
        Ok(true)
    }

    /// Copies the image, and returns the copy's name. A copy that fails is removed.
    fn copy(&self, image: &Image) -> Result<String, Error> {
        let dir = tempfile::Builder::new().prefix(COPY_PREFIX).tempdir_in(&self.dir);
        let dir = dir.map_err(Error::at("write", &self.dir))?;
        image.copy_to(dir.path())?;
        File::open(&self.dir)
            .and_then(|dir| dir.sync_all())
            .map_err(Error::at("write", &self.dir))?;
        Ok(dir.keep().file_name().unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Waits until no other pod changes the service, as the old one may during an update.
    fn lock(&self) -> Result<File, Error> {
        let lock = || {
            fs::create_dir_all(&self.dir)?;
            let dir = File::open(self.layout.instance_state_dir())?;
            dir.lock().map(|()| dir)
        };
        lock().map_err(Error::at("write", &self.dir))
    }

    fn read<T: Stored>(&self, name: &str) -> Option<T> {
        decode(&fs::read(self.dir.join(name)).ok()?).ok()
    }

    fn save<T: Stored>(&self, name: &str, value: &T) -> Result<(), Error> {
        let json = encode(value).map_err(|error| Error(error.to_string()))?;
        write(&self.dir.join(name), &json).map(drop)
    }
}

/// Returns the names in `dir`, down to `depth`.
fn names(dir: &Path, depth: usize) -> impl Iterator<Item = String> + use<> {
    let entries = WalkDir::new(dir).min_depth(1).max_depth(depth).into_iter().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}

/// Writes a file unless it has these contents. Returns whether it did.
fn write(path: &Path, contents: &[u8]) -> Result<bool, Error> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(false);
    }
    write_durably(path, contents, SystemTime::now()).map_err(Error::at("write", path))?;
    Ok(true)
}

/// Removes a file, or as much of a tree as it can. Returns whether there was one.
fn remove(path: &Path) -> Result<bool, Error> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(false);
    }
    let entries = WalkDir::new(path).follow_root_links(false).contents_first(true).into_iter();
    let outcomes = entries.map(|entry| match entry? {
        dir if dir.file_type().is_dir() => fs::remove_dir(dir.path()),
        file => fs::remove_file(file.path()),
    });
    let outcome: io::Result<()> = Vec::from_iter(outcomes).into_iter().collect();
    outcome.map(|()| true).map_err(Error::at("remove", path))
}
