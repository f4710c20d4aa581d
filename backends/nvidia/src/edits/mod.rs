//! This module builds the edits that grant a GPU to a container, under the names that NVIDIA's
//! plugin uses.

mod device_files;
mod mounts;

use std::cell::OnceCell;
use std::sync::Arc;

use devplug_sdk::{
    CdiEntry, CdiKind, DeviceId, Edits, EditsRequest, Error, Merge, Mount, Node, Setup, Value,
    Variable,
};
use devplug_sysfs::Sysfs;

use crate::describe::VISIBLE_DEVICES;
use crate::nvml::library::Library;
use crate::nvml::{Identity, MigDevice};
use crate::root::{Root, multiarch_dir};
use device_files::{Capabilities, DeviceFiles, UVM};
use mounts::DriverMounts;

const CDI_VENDOR: &str = "k8s.device-plugin.nvidia.com";
/// NVIDIA's toolkit takes the names of the mounts in this directory as the list of devices.
const LIST_DIR: &str = "/var/run/nvidia-container-devices";

/// An optional feature that a resource can turn on. Its name is also its CDI class and, in
/// capitals, the end of its environment variable's name.
struct Feature {
    name: &'static str,
    device_files: &'static [&'static str],
    files: &'static [&'static str],
}

const FEATURES: [Feature; 3] = [
    Feature {
        name: "gds",
        device_files: &["nvidia-fs*"],
        files: &["/run/udev", "/etc/cufile.json"],
    },
    Feature {
        name: "mofed",
        device_files: &["infiniband/uverbs*", "infiniband/rdma_cm"],
        files: &[],
    },
    Feature { name: "gdrcopy", device_files: &["gdrdrv"], files: &[] },
];

/// Builds edits from the driver's libraries and device files on this node.
pub(crate) struct EditBuilder {
    setup: Setup,
    root: Root,
    sysfs: Sysfs,
    device_files: DeviceFiles,
    capabilities: Capabilities,
    /// The CDI entry that applies with any GPU.
    driver: OnceCell<Result<Arc<CdiEntry>, Error>>,
}

/// The parsed options of one entry of the config.
pub(crate) struct EditOptions<'a> {
    request: &'a EditsRequest,
    env_var: bool,
    mounts: bool,
    device_files: bool,
    by_index: bool,
}

impl<'a> EditOptions<'a> {
    pub(crate) fn new(request: &'a EditsRequest) -> Self {
        let methods = request.options.get("hand_over").map(Value::items).unwrap_or_default();
        let has = |method: &str| methods.contains(&method.into());
        Self {
            request,
            env_var: has("variable") || (methods.is_empty() && !request.cdi),
            mounts: has("mounts"),
            device_files: has("nodes"),
            by_index: request.options.get("ids") == Some(&"index".into()),
        }
    }

    /// Passes on an error only if CDI is on. CDI entries are also made with CDI off, but then
    /// nothing depends on them.
    fn required_for_cdi<T>(&self, for_cdi: Result<T, Error>) -> Result<Option<T>, Error> {
        if self.request.cdi { for_cdi.map(Some) } else { Ok(for_cdi.ok()) }
    }
}

impl EditBuilder {
    pub(crate) fn new(setup: Setup, root: Root, sysfs: Sysfs) -> Self {
        let (capabilities, driver) = Default::default();
        Self {
            device_files: DeviceFiles::find(&setup, &root),
            setup,
            root,
            sysfs,
            capabilities,
            driver,
        }
    }

    /// Drops what was cached, because sockets and device files can appear late, and packages can
    /// add libraries.
    pub(crate) fn refresh(&mut self) {
        (self.device_files, self.driver) =
            (DeviceFiles::find(&self.setup, &self.root), OnceCell::new());
    }

    /// Returns a warning if `/dev/nvidia-uvm` is missing. With CDI, no toolkit loads its module for
    /// the containers.
    pub(crate) fn missing_uvm_warning(&self, options: &EditOptions) -> Option<&'static str> {
        (options.request.cdi && !self.device_files.has(UVM)).then_some(
            "CUDA will fail in containers until /dev/nvidia-uvm exists; run `nvidia-modprobe -u -c 0` at boot",
        )
    }

    pub(crate) fn common(&self, options: &EditOptions, library: &Library) -> Result<Edits, Error> {
        let mut edits = Edits::default();
        if options.mounts {
            edits.env.push(Variable::new(VISIBLE_DEVICES, LIST_DIR, Merge::Set)?);
        }
        if options.device_files {
            edits.nodes = self.device_files.control();
        }
        edits.cdi_entries.extend(
            options.required_for_cdi(self.driver.get_or_init(|| self.driver(library)).clone())?,
        );
        let is_on =
            |feature: &&Feature| options.request.options.get(feature.name) == Some(&true.into());
        for feature in FEATURES.iter().filter(is_on) {
            let name = format!("NVIDIA_{}", feature.name.to_uppercase());
            edits.env.push(Variable::new(&name, "enabled", Merge::Set)?);
            let device_files: Vec<Node> = feature
                .device_files
                .iter()
                .flat_map(|pattern| self.device_files.matching(pattern))
                .collect();
            if device_files.is_empty() {
                continue;
            }
            let mut driver_mounts = DriverMounts::new(&self.root);
            feature.files.iter().for_each(|path| driver_mounts.add(path, path, true));
            let (kind, all) = (kind(feature.name)?, DeviceId::fit("all"));
            edits.cdi_names.extend(options.request.cdi.then(|| kind.name_of(&all)));
            let entry = CdiEntry {
                kind,
                name: Some(all),
                nodes: device_files,
                mounts: driver_mounts.into_mounts(),
                env: Vec::new(),
            };
            edits.cdi_entries.push(entry.into());
        }
        Ok(edits)
    }

    /// Returns the edits of a card, or of one of its MIG devices.
    pub(crate) fn device(
        &self,
        options: &EditOptions,
        card: &Identity,
        mig_device: Option<&MigDevice>,
    ) -> Result<Edits, Error> {
        let (uuid, index) = match mig_device {
            Some(mig_device) => {
                (mig_device.id.clone(), format!("{}:{}", card.index, mig_device.index).parse()?)
            }
            None => (card.id.clone(), card.index.to_string().parse()?),
        };
        let name: &DeviceId = if options.by_index { &index } else { &uuid };
        let mut edits = Edits::default();
        if options.mounts {
            let (host_path, container_path) =
                ("/dev/null".parse()?, format!("{LIST_DIR}/{name}").parse()?);
            edits.mounts.push(Mount { host_path, container_path, read_only: false });
        } else if options.env_var {
            edits.env.push(Variable::new(VISIBLE_DEVICES, name.as_str(), Merge::Join)?);
        }
        let own = self.device_file_names(card, mig_device);
        if options.device_files {
            edits.nodes = self.device_files.all(&own.clone()?)?;
        }
        if let Some(device_files) = options
            .required_for_cdi(own.and_then(|own| self.cdi_device_files(&own, card, mig_device)))?
        {
            let kind = kind("gpu")?;
            edits.cdi_names.extend(options.request.cdi.then(|| kind.name_of(name)));
            // The spec defines both names, because a running pod may have been granted the other
            // one.
            for name in [uuid, index] {
                let (mounts, env) = Default::default();
                let entry = CdiEntry {
                    kind: kind.clone(),
                    name: Some(name),
                    nodes: device_files.clone(),
                    mounts,
                    env,
                };
                edits.cdi_entries.push(entry.into());
            }
        }
        Ok(edits)
    }

    fn driver(&self, library: &Library) -> Result<Arc<CdiEntry>, Error> {
        let mut driver_mounts = DriverMounts::new(&self.root);
        driver_mounts.add_driver(library)?;
        let env = vec![
            // Images set this environment variable to `all`, and NVIDIA's runtime would then add
            // every card.
            Variable::new(VISIBLE_DEVICES, "void", Merge::Set)?,
            Variable::new("NVIDIA_CTK_LIBCUDA_DIR", multiarch_dir(), Merge::Set)?,
        ];
        let (device_files, mounts) = (self.device_files.control(), driver_mounts.into_mounts());
        Ok(CdiEntry { kind: kind("gpu")?, name: None, nodes: device_files, mounts, env }.into())
    }

    fn device_file_names(
        &self,
        card: &Identity,
        mig_device: Option<&MigDevice>,
    ) -> Result<Vec<String>, Error> {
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
    fn cdi_device_files(
        &self,
        own: &[String],
        card: &Identity,
        mig_device: Option<&MigDevice>,
    ) -> Result<Vec<Node>, Error> {
        if let Some(missing) = own.iter().find(|name| !self.device_files.has(name)) {
            return Err(Error::Failed(format!("/dev/{missing} does not exist")));
        }
        let has_graphics = mig_device.is_none_or(|mig_device| mig_device.profile.ends_with("+gfx"));
        let drm = card
            .address
            .filter(|_| has_graphics)
            .and_then(|at| self.sysfs.pci_device(at).drm_device_files().ok());
        let drm: Vec<String> =
            drm.into_iter().flatten().map(|name| format!("dri/{name}")).collect();
        Ok([self.device_files.all(own)?, self.device_files.present(drm.iter().map(String::as_str))]
            .concat())
    }
}

fn kind(class: &str) -> Result<CdiKind, Error> {
    Ok(format!("{CDI_VENDOR}/{class}").parse()?)
}
