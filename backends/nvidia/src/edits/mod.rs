//! This module builds the edits that grant a GPU to a container, under the names that NVIDIA's
//! plugin uses.

mod device_files;
mod driver_files;
mod features;
pub(crate) mod hooks;
mod loader;
pub(crate) mod names;
mod options;
mod shared_entry;
mod tegra;
pub(crate) mod wsl;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use devplug_sdk::{
    CdiEntry, CdiHook, DeviceId, Edits, Error, ExtendedEdits, ExtendedEditsRequest, Host, Merge,
    Node, Setup, Size, Variable,
};
use devplug_sysfs::Sysfs;

use crate::driver::Driver;
use crate::driver::root::Root;
use crate::mps::{MpsClient, SharedCard};
use crate::nvml::{Identity, MigDevice};
use device_files::{Capabilities, DeviceFiles, UVM};
use driver_files::DriverFiles;
use names::{LIST_DIR, VISIBLE_DEVICES, cdi_kind, list_mount};
use options::EditOptions;
use shared_entry::SharedEntry;
pub(crate) use tegra::RELEASE as TEGRA_RELEASE;

const NO_UVM: &str = "CUDA would fail in its containers, because /dev/nvidia-uvm does not exist; \
    run `nvidia-modprobe -u -c 0`, also at each boot";

/// The device that edits are asked for.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    /// A card, or one of its MIG devices.
    Card { card: &'a Identity, memory: Option<Size>, mig_device: Option<&'a MigDevice> },
    /// The one device of a Tegra board or of WSL.
    Single,
}

/// Builds edits from the driver's libraries and device files on this node.
pub(crate) struct EditBuilder {
    setup: Setup,
    root: Root,
    driver: Driver,
    sysfs: Sysfs,
    host: Arc<dyn Host>,
    device_files: DeviceFiles,
    capabilities: Capabilities,
    shared: SharedEntry,
    mps: MpsClient,
    /// The missing IMEX channels that have been warned of.
    skipped_channels: BTreeSet<String>,
}

impl EditBuilder {
    pub(crate) fn new(
        setup: Setup,
        root: Root,
        driver: Driver,
        sysfs: Sysfs,
        host: Arc<dyn Host>,
    ) -> Self {
        Self {
            device_files: DeviceFiles::find(&setup, &root),
            capabilities: Capabilities::default(),
            shared: SharedEntry::default(),
            mps: MpsClient::new(&setup, Arc::clone(&host)),
            skipped_channels: BTreeSet::new(),
            setup,
            root,
            driver,
            sysfs,
            host,
        }
    }

    /// Searches the files of NVML's driver before a request needs them. That request meets any error.
    pub(crate) fn search_driver(&mut self) {
        let _ = self.shared.get(&self.setup, &self.root, &self.driver, self.device_files.control());
    }

    /// If `is_outdated` is set, this checks what was cached, because sockets and device files can
    /// appear late, and packages can add libraries.
    pub(crate) fn begin_scan(&mut self, is_outdated: bool) {
        self.mps.begin_scan();
        if is_outdated {
            self.device_files = DeviceFiles::find(&self.setup, &self.root);
            self.shared.revalidate(&self.root);
        }
    }

    /// Answers a request. `find` looks up a device of the latest scan.
    pub(crate) fn edits<'a>(
        &mut self,
        ExtendedEditsRequest { request, replicas, .. }: &ExtendedEditsRequest,
        find: impl Fn(&DeviceId) -> Option<Target<'a>>,
    ) -> Result<ExtendedEdits, Error> {
        let (options, mut answer) = (EditOptions::new(request), ExtendedEdits::default());
        let obstacle = self.add_common(&mut answer, &options)?;
        for id in &request.devices {
            let mut obstacle = obstacle.clone();
            let edits = find(id).ok_or_else(|| Error::failed("it is gone")).and_then(|target| {
                let mut edits = self.device(&options, id, target, &mut answer.cdi_hooks)?;
                if options.is_on("mps") {
                    let card = shared_card(target, &self.driver, self.shared.files()?)?;
                    let problem =
                        self.mps.share(&mut edits, &request.resource, *replicas, &card)?;
                    obstacle = obstacle.take().or(problem);
                }
                Ok(edits)
            });
            answer.unhealthy.extend(obstacle.map(|reason| (id.clone(), reason)));
            answer.edits.devices.insert(id.clone(), edits.map_err(|error| error.to_string()));
        }
        answer.edits.common.files =
            self.mps.withdrawals(|card| find(&DeviceId::fit(card)).is_some());
        Ok(answer)
    }

    /// Adds what comes with any device. Returns the reason if no container would work.
    fn add_common(
        &mut self,
        answer: &mut ExtendedEdits,
        options: &EditOptions,
    ) -> Result<Option<String>, Error> {
        let (edits, is_nvml) =
            (&mut answer.edits.common, matches!(self.driver, Driver::Nvml { .. }));
        if options.mounts {
            edits.env.push(Variable::new(VISIBLE_DEVICES, LIST_DIR, Merge::Set)?);
        }
        let control = if is_nvml { self.device_files.control() } else { Vec::new() };
        if options.device_files {
            edits.nodes.clone_from(&control);
        }
        let has_uvm = control.iter().any(|file| file.container_path.as_str().ends_with(UVM));
        let shared = self.shared.get(&self.setup, &self.root, &self.driver, control);
        if let Some((entry, hooks)) = options.required_for_cdi(shared)? {
            edits.cdi_entries.push(entry);
            answer.cdi_hooks = hooks;
        }
        features::add_switches(edits, options, &self.root, &self.device_files)?;
        for channel in features::add_imex_channels(edits, options, &self.device_files)? {
            let problem = format!("the IMEX channel {channel} does not exist");
            if options.is_on("imex_required") {
                return Ok(Some(problem));
            } else if self.skipped_channels.insert(channel) {
                self.host.warn(&format!("{problem}, so containers do not get it"));
            }
        }
        let lacks_uvm = is_nvml && !options.uses_toolkit() && !has_uvm;
        Ok(lacks_uvm.then(|| NO_UVM.to_owned()))
    }

    /// Returns the edits of one device, and adds its own hooks to `hooks`.
    fn device(
        &self,
        options: &EditOptions,
        id: &DeviceId,
        target: Target,
        hooks: &mut Vec<CdiHook>,
    ) -> Result<Edits, Error> {
        let index: DeviceId = match (target, &self.driver) {
            (Target::Card { card, mig_device: Some(mig_device), .. }, _) => {
                format!("{}:{}", card.index, mig_device.index).parse()?
            }
            (Target::Card { card, .. }, _) => card.index.to_string().parse()?,
            (Target::Single, Driver::Tegra) => "0".parse()?,
            (Target::Single, _) => id.clone(),
        };
        let name: &DeviceId = if options.by_index { &index } else { id };
        let mut edits = Edits::default();
        if options.mounts {
            edits.mounts.push(list_mount(name.as_str())?);
        } else if options.env_var {
            edits.env.push(Variable::new(VISIBLE_DEVICES, name.as_str(), Merge::Join)?);
        }
        let own = self.device_file_names(target);
        // NVIDIA's plugin leaves all of Tegra's device files to the toolkit.
        if options.device_files && !(matches!(self.driver, Driver::Tegra) && options.uses_toolkit())
        {
            edits.nodes = self.device_files.all(&own.clone()?)?;
        }
        let Some(mut nodes) = options.required_for_cdi(own.and_then(|own| self.existing(&own)))?
        else {
            return Ok(edits);
        };
        let (drm, links) = self.drm_device_files(target);
        nodes.extend(drm);
        let kind = cdi_kind("gpu")?;
        edits.cdi_names.extend(options.request.cdi.then(|| kind.name_of(name)));
        // The spec defines both names, because a running pod may have been granted the other one.
        for name in [id.clone(), index] {
            if let Some(mut hook) =
                self.shared.program().and_then(|program| program.create_symlinks(&links))
            {
                hook.name = Some(name.clone());
                hooks.push(hook);
            }
            let (mounts, env) = Default::default();
            let entry = CdiEntry {
                kind: kind.clone(),
                name: Some(name),
                nodes: nodes.clone(),
                mounts,
                env,
            };
            edits.cdi_entries.push(entry.into());
        }
        Ok(edits)
    }

    fn device_file_names(&self, target: Target) -> Result<Vec<String>, Error> {
        let Target::Card { card, mig_device, .. } = target else {
            return Ok(match self.driver {
                Driver::Tegra => {
                    let patterns = tegra::device_files(&self.root);
                    patterns
                        .iter()
                        .flat_map(|pattern| self.device_files.matching_names(pattern))
                        .collect()
                }
                _ => vec![wsl::DEVICE_FILE.to_owned()],
            });
        };
        let minor =
            card.minor.ok_or_else(|| Error::failed("NVML does not tell its minor number"))?;
        let capabilities = mig_device
            .map(|mig_device| self.capabilities.names(&self.root, minor, mig_device))
            .transpose()?;
        Ok([format!("nvidia{minor}")]
            .into_iter()
            .chain(capabilities.into_iter().flatten())
            .collect())
    }

    /// Returns the device files of a CDI entry. They must exist, because a runtime refuses a
    /// container whose spec names a missing one.
    fn existing(&self, names: &[String]) -> Result<Vec<Node>, Error> {
        match names.iter().find(|name| !self.device_files.has(name)) {
            Some(missing) => Err(Error::Failed(format!("/dev/{missing} does not exist"))),
            None => self.device_files.all(names),
        }
    }

    /// Returns a card's DRM device files, and the target of each link to them in `by-path`.
    fn drm_device_files(&self, target: Target) -> (Vec<Node>, BTreeMap<String, String>) {
        let Target::Card { card, mig_device, .. } = target else { return Default::default() };
        let has_graphics = mig_device.is_none_or(|mig_device| mig_device.profile.ends_with("+gfx"));
        let Some(address) = card.address.filter(|_| has_graphics) else {
            return Default::default();
        };
        let (mut nodes, mut links) = (Vec::new(), BTreeMap::new());
        for name in self.sysfs.pci_device(address).drm_device_files().unwrap_or_default() {
            for node in self.device_files.present([format!("dri/{name}").as_str()]) {
                let role = if name.starts_with("render") { "render" } else { "card" };
                links
                    .insert(format!("/dev/dri/by-path/pci-{address}-{role}"), format!("../{name}"));
                nodes.push(node);
            }
        }
        (nodes, links)
    }
}

fn shared_card<'a>(
    target: Target<'a>,
    driver: &'a Driver,
    DriverFiles { root, programs, libraries, .. }: &'a DriverFiles,
) -> Result<SharedCard<'a>, Error> {
    match (target, driver) {
        (Target::Card { card, memory, mig_device: None }, Driver::Nvml { version, .. }) => {
            Ok(SharedCard {
                identity: card,
                memory,
                driver_version: version,
                driver_root: root,
                programs,
                libraries,
            })
        }
        _ => Err(Error::failed("MPS can share only a whole card that NVML manages")),
    }
}
