//! What a container gets for a VF. The names and formats are those of the SR-IOV network device
//! plugin, which DPDK programs and KubeVirt rely on.

use devplug_sdk::{DeviceId, Edits, Invalid, Merge, Node, ResourceName, Variable};
use devplug_sysfs::IommuGroup;
use serde_json::json;

const VFIO_CONTAINER: &str = "/dev/vfio/vfio";

pub(crate) fn of_device(
    resource: &ResourceName,
    id: &DeviceId,
    vfio: Option<IommuGroup>,
) -> Result<Edits, Invalid> {
    let mut edits = Edits::default();
    let mut info = json!({ "generic": { "deviceID": id.as_str() } });
    if let Some(IommuGroup { number, no_iommu }) = vfio {
        let path = format!("/dev/vfio/{number}");
        let mut group = Node::new(path.parse()?);
        if no_iommu {
            group.host_path = format!("/dev/vfio/noiommu-{number}").parse()?;
        }
        edits.nodes = vec![Node::new(VFIO_CONTAINER.parse()?), group];
        info["vfio"] = json!({ "dev-mount": path, "mount": VFIO_CONTAINER });
    }
    // Hyphens stay, although no shell can name such a variable.
    let name = format!("PCIDEVICE_{resource}").to_ascii_uppercase().replace(['.', '/'], "_");
    edits.env = vec![
        Variable::new(&name, id.as_str(), Merge::Join)?,
        Variable::new(
            &format!("{name}_INFO"),
            json!({ id.as_str(): info }).to_string(),
            Merge::JsonUnion,
        )?,
    ];
    Ok(edits)
}
