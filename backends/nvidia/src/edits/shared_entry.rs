//! This module builds the CDI entry that brings the driver, which applies with any GPU.

use std::sync::Arc;

use devplug_sdk::{CdiEntry, CdiHook, Error, Merge, Node, Setup, Variable};

use super::driver_files::DriverFiles;
use super::hooks::HookProgram;
use super::loader::{self, DriverEdits};
use super::names::{VISIBLE_DEVICES, cdi_kind};
use super::{tegra, wsl};
use crate::driver::Driver;
use crate::driver::root::Root;

type EntryWithHooks = (Arc<CdiEntry>, Vec<CdiHook>);

/// The entry and what it was built from. They are kept for all requests until they expire.
#[derive(Default)]
pub(super) struct SharedEntry {
    entry: Option<Result<EntryWithHooks, Error>>,
    files: Option<Result<DriverFiles, Error>>,
    program: Option<HookProgram>,
}

impl SharedEntry {
    pub(super) fn expire(&mut self) {
        (self.entry, self.files) = (None, None);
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
        let entry = self.entry.take().unwrap_or_else(|| self.build(setup, root, driver, control));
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
    ) -> Result<EntryWithHooks, Error> {
        self.files = Some(collect(root, driver));
        self.program = HookProgram::find(setup, root, self.program.take().as_ref())?;
        let version =
            if let Driver::Nvml { version, .. } = driver { Some(&**version) } else { None };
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
