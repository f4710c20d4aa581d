//! This module finds and opens NVML.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use devplug_sdk::{DoctorCheck, Error, Setup};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::driver::layout;
use crate::driver::root::Root;

const NAME: &str = "libnvidia-ml.so.1";

// The errors and their fixes share these texts.
const NO_LIBRARY: &str = "no NVIDIA driver: libnvidia-ml.so.1 is not under";
const NO_MODULE: &str = "no NVIDIA driver: its kernel module is not loaded";
const VERSION_MISMATCH: &str =
    "the NVIDIA driver's kernel module and libraries differ in version; reload the module";

/// An open NVML. Only the end of the process closes it, because threads may be stuck in it.
pub(crate) struct Library {
    pub(crate) nvml: &'static Nvml,
    /// The version of the driver.
    pub(crate) version: String,
    /// The newest CUDA that the driver supports, such as 12040 for 12.4.
    pub(crate) cuda_version: Option<i32>,
    pub(crate) root: Root,
    /// The path within the driver's root at which the library was found.
    pub(crate) path: PathBuf,
    identity: Option<(PathBuf, u64)>,
}

impl Library {
    /// Opens the first NVML that works. One for another architecture, or one that an earlier driver
    /// left behind, does not.
    pub(crate) fn load(setup: &Setup) -> Result<Self, Error> {
        let (mut tried, mut errors) = (Vec::new(), Vec::new());
        for root in Root::candidates(setup) {
            for path in layout::find_library(&root, NAME) {
                let identity = identify(&root, &path);
                let file = identity.as_ref().map(|(file, _)| root.local(file));
                let Some(file) = file.filter(|file| !tried.contains(file)) else { continue };
                match Nvml::builder().lib_path(file.as_os_str()).init() {
                    Ok(nvml) => return Self::new(nvml, root.clone(), path, identity),
                    Err(error) => errors.push(error),
                }
                tried.push(file);
            }
        }
        // A library that loads tells more of the driver than one that does not.
        let is_unloadable = |error: &NvmlError| matches!(error, NvmlError::LibloadingError(_));
        if let Some(error) = errors.into_iter().min_by_key(is_unloadable) {
            return Err(open_error(error));
        }
        let root = Root::configured(setup);
        let missing = Error::Waiting(format!("{NO_LIBRARY} {}", root.local_dir.display()));
        // The loader's own search would find the library of another driver than this root's.
        if !root.is_own() {
            return Err(missing);
        }
        let nvml = Nvml::init()
            .map_err(|error| if is_unloadable(&error) { missing } else { open_error(error) })?;
        let path = mapped_path().unwrap_or_default();
        let identity = identify(&root, &path);
        Self::new(nvml, root, path, identity)
    }

    fn new(
        nvml: Nvml,
        root: Root,
        path: PathBuf,
        identity: Option<(PathBuf, u64)>,
    ) -> Result<Self, Error> {
        let version = nvml.sys_driver_version().map_err(open_error)?;
        let cuda_version = nvml.sys_cuda_driver_version().ok();
        Ok(Self { nvml: Box::leak(Box::new(nvml)), version, cuda_version, root, path, identity })
    }

    /// Returns whether the library's file has been replaced or removed.
    pub(crate) fn is_replaced(&self) -> bool {
        identify(&self.root, &self.path) != self.identity
    }
}

fn identify(root: &Root, path: &Path) -> Option<(PathBuf, u64)> {
    let file = root.resolve(path)?;
    let inode = root.local(&file).metadata().ok()?.ino();
    Some((file, inode))
}

/// Returns the path at which the dynamic loader found the library.
fn mapped_path() -> Option<PathBuf> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains("/libnvidia-ml.so"))?;
    Some(Path::new(&line[line.find('/')?..]).with_file_name(NAME))
}

pub(crate) fn open_error(error: NvmlError) -> Error {
    let waiting = |reason: &str| Error::Waiting(reason.to_owned());
    match error {
        NvmlError::DriverNotLoaded | NvmlError::Uninitialized => waiting(NO_MODULE),
        NvmlError::LibRmVersionMismatch => waiting(VERSION_MISMATCH),
        other => Error::Failed(format!("NVML: {other}")),
    }
}

/// Returns the check `nvml`, with a fix for each way in which opening NVML fails.
pub(crate) fn doctor_check() -> DoctorCheck {
    DoctorCheck::new("nvml")
        .with_fix(
            NO_LIBRARY,
            "install the driver, or mount its root and name that with `driver_root`",
        )
        .with_fix(
            NO_MODULE,
            "run `modprobe nvidia`; a container must be privileged, or run under NVIDIA's runtime",
        )
        .with_fix(
            VERSION_MISMATCH,
            "reboot, or stop all GPU programs and reload the nvidia modules",
        )
        .with_fix(&NvmlError::NoPermission.to_string(), "run privileged, or under NVIDIA's runtime")
        // The daemon reports this for a path of `wait_for`, which a driver container usually makes.
        .with_fix("does not exist", "check the program that should create this path of `wait_for`")
        .with_default_fix("see whether `nvidia-smi` works, and what `dmesg` says of NVRM")
}
