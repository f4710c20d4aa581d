//! This module builds the CDI entry that brings the driver, which applies with any GPU.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use devplug_sdk::{CdiEntry, CdiHook, Error, Merge, Mount, Node, Setup, Variable};
use devplug_sysfs::{PathStamps, VisitedPaths};

use super::driver_files::DriverFiles;
use super::hooks::HookProgram;
use super::loader::{self, DriverEdits};
use super::names::{VISIBLE_DEVICES, cdi_kind};
use super::{tegra, wsl};
use crate::driver::Driver;
use crate::driver::root::Root;

type EntryWithHooks = (Arc<CdiEntry>, Vec<CdiHook>);

/// The entry and what it was built from. They are kept until the driver's files change.
#[derive(Default)]
pub(super) struct SharedEntry {
    entry: Option<Result<EntryWithHooks, Error>>,
    files: Option<Result<DriverFiles, Error>>,
    program: Option<HookProgram>,
    /// This is `None` if only another search can tell whether the files have changed.
    stamps: Option<PathStamps>,
    /// The sockets have no stamps, because `/run` and `/tmp` change all the time.
    sockets: BTreeMap<String, Mount>,
}

impl SharedEntry {
    /// Drops the entry if a search of `root` may give another one now.
    pub(super) fn revalidate(&mut self, root: &Root) {
        let is_current =
            |stamps: &PathStamps| stamps.are_current() && sockets(root) == self.sockets;
        if !self.stamps.as_ref().is_some_and(is_current) {
            (self.entry, self.files, self.stamps) = (None, None, None);
        }
    }

    /// Returns the entry. `control` has the device files that serve all cards.
    pub(super) fn get(
        &mut self,
        setup: &Setup,
        root: &Root,
        driver: &Driver,
        control: Vec<Node>,
    ) -> Result<EntryWithHooks, Error> {
        // A card turns healthy as soon as `nvidia-uvm` exists, so the entry must have it by then.
        self.entry.take_if(|entry| entry.as_ref().is_ok_and(|(entry, _)| entry.nodes != control));
        let entry = match self.entry.take() {
            Some(entry) => entry,
            None => self.build(setup, root, driver, control, SystemTime::now()),
        };
        self.entry.insert(entry).clone()
    }

    /// Returns the driver's files, as [`get`](Self::get) found them.
    pub(super) fn files(&self) -> Result<&DriverFiles, Error> {
        let files = self.files.as_ref().ok_or_else(|| Error::failed("the driver was not read"))?;
        files.as_ref().map_err(Error::clone)
    }

    pub(super) fn program(&self) -> Option<&HookProgram> {
        self.program.as_ref()
    }

    fn build(
        &mut self,
        setup: &Setup,
        root: &Root,
        driver: &Driver,
        nodes: Vec<Node>,
        now: SystemTime,
    ) -> Result<EntryWithHooks, Error> {
        let visited = VisitedPaths::default();
        let searched = Root { visited: Some(visited.clone()), ..root.clone() };
        self.stamps = None;
        // Later lookups through the files' root are no part of this search.
        let files =
            collect(&searched, driver).map(|files| DriverFiles { root: root.clone(), ..files });
        let files = self.files.insert(files);
        self.program = HookProgram::find(setup, &searched, self.program.take().as_ref())?;
        let version =
            if let Driver::Nvml { version, .. } = driver { Some(&**version) } else { None };
        // Tegra's lists of files are read, and not only looked up. WSL's files belong to Windows.
        if let (Ok(files), Some(_)) = (files, version) {
            self.sockets = sockets(root);
            files.mounts.extend(self.sockets.clone());
            self.stamps = visited.into_stamps(now);
        }
        let DriverEdits { mounts, mut env, hooks } = match &self.program {
            Some(program) => loader::with_hooks(self.files()?, program, version)?,
            None => loader::without_hooks(self.files()?)?,
        };
        // Images set this environment variable to `all`, and NVIDIA's runtime would then add every
        // card.
        env.insert(0, Variable::new(VISIBLE_DEVICES, "void", Merge::Set)?);
        Ok((CdiEntry { kind: cdi_kind("gpu")?, name: None, nodes, mounts, env }.into(), hooks))
    }
}

fn collect(root: &Root, driver: &Driver) -> Result<DriverFiles, Error> {
    let mut files = DriverFiles::new(root);
    match driver {
        Driver::Nvml { library, version } => files.add_driver(library, version)?,
        Driver::Tegra => tegra::add_driver(&mut files)?,
        Driver::Wsl(library_dir) => wsl::add_driver(&mut files, library_dir),
    }
    Ok(files)
}

fn sockets(root: &Root) -> BTreeMap<String, Mount> {
    let mut files = DriverFiles::new(root);
    files.add_sockets();
    files.mounts
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::path::Path;
    use std::time::Duration;

    use super::*;

    fn put(root: &Path, path: &str) {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), "").unwrap();
    }

    #[test]
    fn the_entry_is_kept_until_a_search_would_give_another() {
        const HOOK: &str = "usr/bin/nvidia-ctk";
        type Change = fn(&Path);
        let changes: [(&str, Change); 8] = [
            ("a library", |root| put(root, "opt/lib/libnvcuvid.so.1.2")),
            ("no libcuda", |root| fs::remove_file(root.join("opt/lib/libcuda.so.1.2")).unwrap()),
            ("a program", |root| put(root, "usr/bin/nvidia-smi")),
            ("a new directory", |root| put(root, "lib/firmware/nvidia/1.2/gsp.bin")),
            ("a link's target", |root| put(root, "srv/vendors/nvidia.icd")),
            ("a socket", |root| put(root, "run/nvidia-persistenced/socket")),
            ("a hook's mode", |root| {
                fs::set_permissions(root.join(HOOK), Permissions::from_mode(0o755)).unwrap();
            }),
            ("", |root| put(root, "tmp/unrelated")),
        ];
        for (name, change) in changes {
            let temp = tempfile::tempdir().unwrap();
            let dir = temp.path();
            for file in ["opt/lib/libcuda.so.1.2", "opt/lib/libnvidia-ml.so.1.2", HOOK] {
                put(dir, file);
            }
            ["tmp/a", "run/a", "srv/vendors/a", "etc/OpenCL/a"]
                .iter()
                .for_each(|one| put(dir, one));
            symlink("/srv/vendors", dir.join("etc/OpenCL/vendors")).unwrap();
            let (options, sysfs_root, dev_root, timeout) = Default::default();
            let setup = Setup { host_root: dir.into(), options, sysfs_root, dev_root, timeout };
            let library = "/opt/lib/libnvidia-ml.so.1.2".into();
            let (root, driver) =
                (Root::of_host(&setup), Driver::Nvml { library, version: "1.2".into() });
            let build = |now: SystemTime| {
                let mut shared = SharedEntry::default();
                shared.entry = Some(shared.build(&setup, &root, &driver, Vec::new(), now));
                shared
            };
            // These files have changed since that search began.
            assert!(build(SystemTime::now() - Duration::from_secs(60)).stamps.is_none());
            let mut shared = build(SystemTime::now() + Duration::from_secs(60));
            shared.revalidate(&root);
            let before = shared.entry.clone().expect("nothing has changed");

            // The files only seem old, so a change could still get the same time as they have.
            let tick = || {
                put(dir, "tmp/clock");
                dir.join("tmp/clock").metadata().unwrap().modified().unwrap()
            };
            let then = tick();
            while tick() == then {}
            change(dir);
            shared.revalidate(&root);
            assert_eq!(shared.entry.is_some(), name.is_empty(), "{name}");
            let after = shared.get(&setup, &root, &driver, Vec::new());
            assert_eq!(after == before, name.is_empty(), "{name}");

            // A loop of links stands in for any error that does not mean an absent file.
            symlink("firmware", dir.join("firmware")).unwrap();
            assert!(build(SystemTime::now() + Duration::from_secs(60)).stamps.is_none());
        }
    }
}
