//! Finds and opens NVML.

use std::path::{Path, PathBuf};

use devplug_sdk::Error;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

const NAME: &str = "libnvidia-ml.so.1";

pub(crate) fn load(driver_root: &Path) -> Result<Nvml, Error> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let dirs = ["usr/lib64", &format!("usr/{multiarch}"), "lib64", &multiarch];
    let found: Option<PathBuf> =
        dirs.iter().map(|dir| driver_root.join(dir).join(NAME)).find(|path| path.exists());
    let missing = || {
        Error::Waiting(format!("no NVIDIA driver: {NAME} is not under {}", driver_root.display()))
    };
    match found {
        Some(path) => Nvml::builder().lib_path(path.as_os_str()).init().map_err(explain),
        // The loader's own search would find a library that does not belong to that root's driver.
        None if driver_root != Path::new("/") => Err(missing()),
        None => Nvml::init().map_err(|error| match error {
            NvmlError::LibloadingError(_) => missing(),
            other => explain(other),
        }),
    }
}

pub(crate) fn explain(error: NvmlError) -> Error {
    match error {
        NvmlError::DriverNotLoaded => {
            Error::Waiting("no NVIDIA driver: its kernel module is not loaded".to_owned())
        }
        other => Error::Failed(format!("NVML: {other}")),
    }
}
