//! This module builds the edits that grant device files to a container.

use devplug_sdk::{DeviceId, Edits, Field, Invalid, Kind, Node, Options, Value};

/// One device file of a device.
#[derive(Debug)]
pub(crate) struct Member {
    /// The path of the device file below `/dev`.
    pub(crate) devname: String,
    /// The device file's own ID, if the kernel may renumber it.
    pub(crate) alias: Option<DeviceId>,
}

pub(crate) fn options() -> Vec<Field> {
    vec![
        Field::new("permissions", Kind::Permissions, "Any of `r`, `w` and `m`. Default: `rw`."),
        Field::new(
            "container_path",
            Kind::Path,
            "The device file's path in the container or, with a final slash, its directory. \
             Default: the host's path.",
        ),
    ]
}

pub(crate) fn of_device(members: &[Member], options: &Options) -> Result<Edits, Invalid> {
    let option = |name: &str| options.get(name).and_then(Value::as_str);
    let mut edits = Edits::default();
    for Member { devname, alias } in members {
        let mut file =
            Node { alias: alias.clone(), ..Node::new(format!("/dev/{devname}").parse()?) };
        if let Some(permissions) = option("permissions") {
            file.permissions = permissions.parse()?;
        }
        if let Some(path) = option("container_path") {
            // `/dev` can only mean the directory. The runtime would silently drop a device file
            // with that path.
            let is_directory =
                path.ends_with('/') || file.host_path.as_str().starts_with(&format!("{path}/"));
            let name = devname.rsplit('/').next().unwrap_or_default();
            let inside = format!("{}/{name}", path.trim_end_matches('/'));
            file.container_path = if is_directory { &inside } else { path }.parse()?;
        }
        edits.nodes.push(file);
    }
    Ok(edits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_path_is_a_directory_with_a_slash_or_where_the_host_has_one() {
        let members = [Member { devname: "dri/card0".into(), alias: None }];
        for (path, expected) in [
            ("/dev/gpu", "/dev/gpu"),
            ("/dev/gpu/", "/dev/gpu/card0"),
            ("/dev", "/dev/card0"),
            ("/dev/dri", "/dev/dri/card0"),
        ] {
            let edits =
                of_device(&members, &[("container_path".to_owned(), path.into())].into()).unwrap();
            assert_eq!(edits.nodes[0].container_path.as_str(), expected);
        }
    }
}
