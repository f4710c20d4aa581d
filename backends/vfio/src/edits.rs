//! This module builds the edits that grant a group. The files and variables are those that KubeVirt
//! expects of an external provider.

use std::collections::BTreeMap;

use devplug_sdk::{
    DeviceId, Edits, EditsRequest, Invalid, Merge, Node, ResourceEdits, ResourceName, Value,
    Variable,
};

use crate::describe::SIBLING_RESOURCE;
use crate::groups::Group;

const PCI_PREFIX: &str = "PCI_RESOURCE";
const MDEV_PREFIX: &str = "MDEV_PCI_RESOURCE";

pub(crate) fn of(
    request: &EditsRequest,
    all: &BTreeMap<DeviceId, Group>,
) -> Result<ResourceEdits, Invalid> {
    let for_siblings = request.options.get(SIBLING_RESOURCE).and_then(Value::as_str);
    let for_siblings: Option<ResourceName> = for_siblings.map(str::parse).transpose()?;
    let groups = Vec::from_iter(request.devices.iter().filter_map(|id| all.get_key_value(id)));
    let mut edits = ResourceEdits::default();
    if groups.iter().any(|(_, group)| group.group_file.is_some()) {
        edits.common.nodes.push(node("vfio")?);
    }
    for (id, group) in groups {
        // KubeVirt gives each device of a virtual machine the next address. A sibling in this list
        // would take the place of a second GPU.
        let prefix = if group.is_mediated { MDEV_PREFIX } else { PCI_PREFIX };
        let mut env =
            vec![Variable::new(&request.resource.variable_name(prefix), id.as_str(), Merge::Join)?];
        if let Some(name) = for_siblings.as_ref().map(|resource| resource.variable_name(PCI_PREFIX))
        {
            for address in &group.siblings {
                env.push(Variable::new(&name, address.to_string(), Merge::Join)?);
            }
        }
        let own_files = group.device_files.iter().map(|name| format!("devices/{name}"));
        let nodes = group.group_file.iter().cloned().chain(own_files).map(|name| node(&name));
        let nodes = nodes.collect::<Result<_, _>>()?;
        edits.devices.insert(id.clone(), Ok(Edits { nodes, env, ..Edits::default() }));
    }
    Ok(edits)
}

fn node(name: &str) -> Result<Node, Invalid> {
    Ok(Node { permissions: "rwm".parse()?, ..Node::new(format!("/dev/vfio/{name}").parse()?) })
}
