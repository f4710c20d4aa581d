//! This module finds and opens NVML.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use devplug_sdk::{DoctorCheck, Error};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::root::{Root, multiarch_dir};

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
    /// The path within the driver's root at which the library was found.
    pub(crate) path: PathBuf,
    identity: Option<(PathBuf, u64)>,
}

impl Library {
    pub(crate) fn load(root: &Root) -> Result<Self, Error> {
        let multiarch = multiarch_dir();
        let dirs =
            ["/usr/lib64", &multiarch, "/lib64", &multiarch["/usr".len()..], "/usr/lib", "/lib"];
        let mut paths = dirs.iter().map(|dir| Path::new(dir).join(NAME));
        let found = paths.find_map(|path| Some((identify(root, &path)?, path)));
        let missing = || Error::Waiting(format!("{NO_LIBRARY} {}", root.local_dir.display()));
        let (nvml, path, identity) = match found {
            Some((identity, path)) => {
                let nvml = Nvml::builder().lib_path(root.local(&identity.0).as_os_str()).init();
                (nvml.map_err(open_error)?, path, Some(identity))
            }
            // The loader's own search would find the library of another driver than this root's.
            None if !root.is_own() => return Err(missing()),
            None => {
                let nvml = Nvml::init().map_err(|error| match error {
                    NvmlError::LibloadingError(_) => missing(),
                    other => open_error(other),
                })?;
                let path = mapped_path().unwrap_or_default();
                let identity = identify(root, &path);
                (nvml, path, identity)
            }
        };
        let version = nvml.sys_driver_version().map_err(open_error)?;
        Ok(Self { nvml: Box::leak(Box::new(nvml)), version, path, identity })
    }

    /// Returns whether the library's file has been replaced or removed.
    pub(crate) fn is_replaced(&self, root: &Root) -> bool {
        identify(root, &self.path) != self.identity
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
