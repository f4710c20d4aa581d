//! This module builds the edits that grant a group. The files and variables are those that KubeVirt
//! expects of an external provider.

use std::collections::BTreeMap;

use devplug_sdk::{
    DeviceId, Edits, EditsRequest, Error, Invalid, Merge, Node, ResourceEdits, ResourceName, Value,
    Variable,
};

use crate::describe::SIBLING_RESOURCE;
use crate::groups::Group;

const PCI_PREFIX: &str = "PCI_RESOURCE";
const MDEV_PREFIX: &str = "MDEV_PCI_RESOURCE";

pub(crate) fn of(
    request: &EditsRequest,
    all: &BTreeMap<DeviceId, Group>,
) -> Result<ResourceEdits, Error> {
    let for_siblings = sibling_variable(request)?;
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
        if let Some(name) = &for_siblings {
            if group.siblings.is_empty() {
                let reason = format!(
                    "`{SIBLING_RESOURCE}` is set, and VFIO has no other function of its group"
                );
                edits.devices.insert(id.clone(), Err(reason));
                continue;
            }
            for address in &group.siblings {
                env.push(Variable::new(name, address.to_string(), Merge::Join)?);
            }
        }
        let own_files = group.device_files.iter().map(|name| format!("devices/{name}"));
        let nodes = group.group_file.iter().cloned().chain(own_files).map(|name| node(&name));
        let nodes = nodes.collect::<Result<_, _>>()?;
        edits.devices.insert(id.clone(), Ok(Edits { nodes, env, ..Edits::default() }));
    }
    Ok(edits)
}

/// Returns the name of the variable that lists the other functions, if the entry wants one.
fn sibling_variable(request: &EditsRequest) -> Result<Option<String>, Error> {
    let Some(text) = request.options.get(SIBLING_RESOURCE).and_then(Value::as_str) else {
        return Ok(None);
    };
    let refuse =
        |why: String| Error::failed(format!("the option `{SIBLING_RESOURCE}` is wrong: {why}"));
    let resource = text.parse::<ResourceName>().map_err(|invalid| refuse(invalid.to_string()))?;
    let name = resource.variable_name(PCI_PREFIX);
    match name == request.resource.variable_name(PCI_PREFIX) {
        true => Err(refuse("it must name another resource than the entry's".to_owned())),
        false => Ok(Some(name)),
    }
}

fn node(name: &str) -> Result<Node, Invalid> {
    Ok(Node { permissions: "rwm".parse()?, ..Node::new(format!("/dev/vfio/{name}").parse()?) })
}
