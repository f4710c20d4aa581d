//! This module builds the edits that grant a device's files to a container.

use devplug_sdk::{
    DeviceId, Edits, EditsRequest, Error, Field, Invalid, Kind, Merge, Mount, Node, Value, Variable,
};

/// One file of a device.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) host_path: String,
    pub(crate) source: Source,
    /// The path that a bundle matched, which may be a link to `host_path`.
    pub(crate) matched_path: Option<String>,
    /// A bundle's own settings, which take precedence over the entry's options.
    pub(crate) container_path: Option<String>,
    pub(crate) permissions: Option<String>,
}

/// What is at a member's path on the host.
#[derive(Debug, Clone)]
pub(crate) enum Source {
    /// If the kernel may renumber the file, this has the file's own ID and then its former ones.
    DeviceFile(Vec<DeviceId>),
    /// This has the paths of the device files in the directory, relative to it.
    Directory(Vec<String>),
    Mount {
        read_only: bool,
    },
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
        Field::new(
            "kubevirt",
            Kind::Boolean,
            "Sets the environment variable from which KubeVirt takes a raw USB device.",
        ),
    ]
}

impl Member {
    pub(crate) fn new(host_path: String, source: Source) -> Self {
        Self { host_path, source, matched_path: None, container_path: None, permissions: None }
    }

    pub(crate) fn aliases(&self) -> &[DeviceId] {
        if let Source::DeviceFile(aliases) = &self.source { aliases } else { &[] }
    }

    /// Returns the path in the container, given the entry's `container_path`.
    fn path_in_container(&self, of_entry: Option<&str>) -> String {
        let path = self.matched_path.as_ref().unwrap_or(&self.host_path);
        let (wanted, is_parent) = match (self.container_path.as_deref(), of_entry) {
            // `/dev` can only mean the directory. The runtime would silently drop a device file
            // with that path.
            (Some(own), _) => (own, own == "/dev" && path != own),
            (_, Some(wanted)) if !matches!(self.source, Source::Mount { .. }) => {
                (wanted, path.starts_with(&format!("{wanted}/")))
            }
            _ => return path.clone(),
        };
        let name = path.rsplit('/').next().unwrap_or_default();
        match is_parent || wanted.ends_with('/') {
            true => format!("{}/{name}", wanted.trim_end_matches('/')),
            false => wanted.to_owned(),
        }
    }
}

pub(crate) fn of_device(members: &[Member], request: &EditsRequest) -> Result<Edits, Error> {
    let option = |name: &str| request.options.get(name).and_then(Value::as_str);
    let mut edits = Edits::default();
    for member in members {
        let container_path = member.path_in_container(option("container_path"));
        let permissions = member.permissions.as_deref().or(option("permissions"));
        let node = |below: &str, alias: Option<&DeviceId>| -> Result<Node, Invalid> {
            Ok(Node {
                host_path: format!("{}{below}", member.host_path).parse()?,
                container_path: format!("{container_path}{below}").parse()?,
                permissions: permissions.map(str::parse).transpose()?.unwrap_or_default(),
                alias: alias.cloned(),
            })
        };
        match &member.source {
            Source::DeviceFile(aliases) if !aliases.is_empty() => {
                for alias in aliases {
                    edits.nodes.push(node("", Some(alias))?);
                }
            }
            // CDI takes no directory. Otherwise the runtime lists it at each start of a container,
            // which then gets the files that are there at that time.
            Source::Directory(names) if request.cdi => {
                for name in names {
                    edits.nodes.push(node(&format!("/{name}"), None)?);
                }
            }
            Source::DeviceFile(_) | Source::Directory(_) => edits.nodes.push(node("", None)?),
            Source::Mount { read_only } => edits.mounts.push(Mount {
                host_path: member.host_path.parse()?,
                container_path: container_path.parse()?,
                read_only: *read_only,
            }),
        }
    }
    if request.options.get("kubevirt") == Some(&Value::Boolean(true)) {
        let name = request.resource.variable_name("USB_RESOURCE");
        for address in members.iter().filter_map(|member| usb_address(&member.host_path)) {
            edits.env.push(Variable::new(&name, address, Merge::Join)?);
        }
        if edits.env.is_empty() {
            return Err(Error::failed(
                "KubeVirt takes only raw USB files; match `subsystem = \"usb\"`",
            ));
        }
    }
    Ok(edits)
}

/// Returns the bus and the number of a raw USB device file, such as `1:5`.
fn usb_address(path: &str) -> Option<String> {
    let (bus, number) = path.strip_prefix("/dev/bus/usb/")?.split_once('/')?;
    Some(format!("{}:{}", bus.parse::<u32>().ok()?, number.parse::<u32>().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_path_is_a_directory_with_a_slash_or_where_the_host_has_one() {
        let member = Member::new("/dev/dri/card0".into(), Source::DeviceFile(Vec::new()));
        for (path, expected) in [
            ("/dev/gpu", "/dev/gpu"),
            ("/dev/gpu/", "/dev/gpu/card0"),
            ("/dev", "/dev/card0"),
            ("/dev/dri", "/dev/dri/card0"),
        ] {
            assert_eq!(member.path_in_container(Some(path)), expected);
        }
    }
}
