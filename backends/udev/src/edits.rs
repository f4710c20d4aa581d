//! The nodes that a container gets.

use devplug_sdk::{DeviceId, Edits, Field, Invalid, Kind, Node, Options, Value};

/// One node of a device.
#[derive(Debug)]
pub(crate) struct Member {
    /// Its path below `/dev`.
    pub(crate) devname: String,
    /// Its own ID, if the kernel may renumber it.
    pub(crate) alias: Option<DeviceId>,
}

pub(crate) fn options() -> Vec<Field> {
    vec![
        Field::new("permissions", Kind::Permissions, "What the container may do with the nodes."),
        Field::new(
            "container_path",
            Kind::Path,
            "The node's path in the container or, with a final slash, its directory.",
        ),
    ]
}

pub(crate) fn of_device(members: &[Member], options: &Options) -> Result<Edits, Invalid> {
    let option = |name: &str| options.get(name).and_then(Value::as_str);
    let mut edits = Edits::default();
    for Member { devname, alias } in members {
        let mut node =
            Node { alias: alias.clone(), ..Node::new(format!("/dev/{devname}").parse()?) };
        if let Some(permissions) = option("permissions") {
            node.permissions = permissions.parse()?;
        }
        if let Some(path) = option("container_path") {
            let name = devname.rsplit('/').next().filter(|_| path.ends_with('/'));
            node.container_path = format!("{path}{}", name.unwrap_or_default()).parse()?;
        }
        edits.nodes.push(node);
    }
    Ok(edits)
}
