//! This module builds the device-info file, which Multus copies into a pod's network status.

use devplug_sdk::{Error, HostFile, ResourceName};
use serde::Serialize;

use crate::hardware::Function;

const DIR: &str = "/var/run/k8s.cni.cncf.io/devinfo/dp";
const VERSION: &str = "1.1.0";
const NAME_MAX: usize = 255;

/// The fields are in the order in which the SR-IOV network device plugin writes them.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Info<'a> {
    Pci { version: &'static str, pci: Pci<'a> },
    Vdpa { version: &'static str, vdpa: Vdpa<'a> },
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Pci<'a> {
    pci_address: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rdma_device: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Vdpa<'a> {
    parent_device: &'a str,
    driver: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    pci_address: &'a str,
}

/// Returns the function's device-info file. Only PCI network functions have one, and only if its
/// name is short enough for a file.
pub(crate) fn file(
    resource: &ResourceName,
    function: &Function,
    rdma: bool,
    vdpa: bool,
) -> Result<Option<HostFile>, Error> {
    let pci_address = function.id.as_str();
    let name = format!("{resource}-{pci_address}-device.json").replace('/', "-");
    if function.is_auxiliary() || !function.is_network() || name.len() > NAME_MAX {
        return Ok(None);
    }
    let info = match function.vdpa.as_ref().filter(|_| vdpa) {
        Some(device) => {
            let (parent_device, driver) = (device.dir.name(), function.vdpa_type());
            let path = device.device_file.as_ref().map(|device_file| format!("/dev/{device_file}"));
            Info::Vdpa { version: VERSION, vdpa: Vdpa { parent_device, driver, path, pci_address } }
        }
        None => {
            let names = function.rdma.iter().map(|(name, _)| name.as_str());
            let rdma_device = rdma.then(|| Vec::from_iter(names).join(","));
            Info::Pci { version: VERSION, pci: Pci { pci_address, rdma_device } }
        }
    };
    let contents = serde_json::to_vec(&info).map_err(Error::failed)?;
    Ok(Some(HostFile { path: format!("{DIR}/{name}").parse()?, contents }))
}
