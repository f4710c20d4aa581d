//! This module defines edits, which are what a container needs in order to use a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cdi::CdiKind;
use crate::invalid::Invalid;
use crate::name::{DeviceId, ResourceName};
use crate::path::{AbsolutePath, Permissions};
use crate::value::Options;

/// Asks for the edits of the devices that one entry of the config matched.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditsRequest {
    /// The resource that the devices are offered as.
    pub resource: ResourceName,
    /// The entry's `options`.
    pub options: Options,
    /// Whether the entry grants devices through CDI.
    pub cdi: bool,
    /// The IDs of the devices, from the latest scan.
    pub devices: Vec<DeviceId>,
}

/// The answer to an [`EditsRequest`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceEdits {
    /// The edits that a container needs once, whichever of the devices it gets.
    pub common: Edits,
    /// The edits of each device, or the reason why it cannot be granted. A device that is left out
    /// is unhealthy too.
    pub devices: BTreeMap<DeviceId, Result<Edits, String>>,
}

/// The changes to a container, and to the host on its behalf.
///
/// ```
/// use devplug_sdk::{Edits, Merge, Node, Variable};
///
/// // A container with two such cards sees `ACME_CARDS=0,1`.
/// let edits = Edits {
///     nodes: vec![Node::new("/dev/acme0".parse()?)],
///     env: vec![Variable::new("ACME_CARDS", "0", Merge::Join)?],
///     ..Default::default()
/// };
/// assert_eq!(edits.nodes[0].permissions.to_string(), "rw");
/// # Ok::<(), devplug_sdk::Invalid>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Edits {
    /// The device files that the container gets.
    pub nodes: Vec<Node>,
    /// The bind mounts that the container gets.
    pub mounts: Vec<Mount>,
    /// The environment variables that the container gets.
    pub env: Vec<Variable>,
    /// The CDI devices that the container gets, as `vendor/class=name`. They are defined by
    /// `cdi_entries`, or by specs that another program maintains.
    pub cdi_names: Vec<String>,
    /// The device's CDI definition, if that differs from `nodes` and `mounts`, which then stay in
    /// the reply to the kubelet. Give the entries even with CDI off, for pods that were admitted
    /// with it on.
    pub cdi_entries: Vec<Arc<CdiEntry>>,
    /// The kind under which the daemon's own CDI spec has the device, if other programs rely on
    /// one.
    pub cdi_kind: Option<CdiKind>,
    /// The files that the daemon writes before it offers the device.
    pub files: Vec<HostFile>,
}

impl Edits {
    /// Appends all of `other`.
    pub fn extend(&mut self, other: &Self) {
        // Each device keeps its edits, so spare capacity would add up.
        fn append<T: Clone>(items: &mut Vec<T>, more: &[T]) {
            items.reserve_exact(more.len());
            items.extend_from_slice(more);
        }
        append(&mut self.nodes, &other.nodes);
        append(&mut self.mounts, &other.mounts);
        append(&mut self.env, &other.env);
        append(&mut self.cdi_names, &other.cdi_names);
        append(&mut self.cdi_entries, &other.cdi_entries);
        self.cdi_kind = other.cdi_kind.clone().or(self.cdi_kind.take());
        append(&mut self.files, &other.files);
    }
}

/// A part of a CDI spec that the daemon writes unchanged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CdiEntry {
    /// The kind of the spec that the entry belongs to.
    pub kind: CdiKind,
    /// The CDI device that the entry defines. An entry with no name applies once with any device of
    /// the kind.
    pub name: Option<DeviceId>,
    /// The device files of the entry.
    pub nodes: Vec<Node>,
    /// The bind mounts of the entry.
    pub mounts: Vec<Mount>,
    /// The environment variables of the entry. CDI cannot merge them, and they replace those of the
    /// reply to the kubelet.
    pub env: Vec<Variable>,
}

/// A device file, such as `/dev/fuse`, that is granted to a container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// The current path of the device file on the host.
    pub host_path: AbsolutePath,
    /// The path of the device file in the container.
    pub container_path: AbsolutePath,
    /// The access that the container has to the device file.
    pub permissions: Permissions,
    /// A stable name, unique within the backend, for a device file that the kernel may renumber.
    /// The kubelet replays old replies, so the daemon grants a symbolic link with this name and
    /// keeps its target up to date.
    ///
    /// If the file may be one that had another alias before, list it again with that alias. A pod
    /// that holds the former alias then keeps the device, provided that it is still in the pod's
    /// resource.
    pub alias: Option<DeviceId>,
}

impl Node {
    /// Creates a device file that the container can read and write at the host's path.
    pub fn new(path: AbsolutePath) -> Self {
        Self {
            host_path: path.clone(),
            container_path: path,
            permissions: Permissions::default(),
            alias: None,
        }
    }
}

/// A bind mount.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// The source of the mount, on the host.
    pub host_path: AbsolutePath,
    /// The target of the mount, in the container.
    pub container_path: AbsolutePath,
    /// Whether the container may only read.
    pub read_only: bool,
}

impl Mount {
    /// Creates a read-only mount at the host's path.
    pub fn new(path: AbsolutePath) -> Self {
        Self { host_path: path.clone(), container_path: path, read_only: true }
    }
}

/// An environment variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variable {
    name: String,
    value: String,
    merge: Merge,
}

impl Variable {
    /// Creates an environment variable. Fails for a name or a value that no environment can
    /// contain.
    pub fn new(name: &str, value: impl Into<String>, merge: Merge) -> Result<Self, Invalid> {
        let value: String = value.into();
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=') {
            let rule = "it must be printable ASCII with no space or `=`";
            return Err(Invalid::new(name, "a variable's name", rule));
        }
        if value.contains('\0') {
            return Err(Invalid::new(
                &value,
                "an environment variable's value",
                "it contains a NUL",
            ));
        }
        Ok(Self { name: name.to_owned(), value, merge })
    }

    /// Returns the name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the value, or this device's part of it.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Returns how the value combines with earlier values of the same name.
    pub fn merge(&self) -> Merge {
        self.merge
    }
}

/// The rule that combines the values which several devices give one environment variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// The last value wins.
    Set,
    /// The values are joined by commas, in the order of the request, without duplicates.
    Join,
    /// Each value is a JSON object; the result has the keys of all.
    JsonUnion,
}

/// A file on the host that other programs read to learn about a device. It is read-only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostFile {
    /// The path of the file. Missing directories are created.
    pub path: AbsolutePath,
    /// The contents of the file.
    pub contents: Vec<u8>,
}

impl HostFile {
    /// Creates a file with these contents.
    ///
    /// ```
    /// use devplug_sdk::HostFile;
    ///
    /// let file = HostFile::new("/run/acme/card0.json".parse()?, "{}");
    /// assert_eq!((file.path.as_str(), &file.contents[..]), ("/run/acme/card0.json", &b"{}"[..]));
    /// # Ok::<(), devplug_sdk::Invalid>(())
    /// ```
    pub fn new(path: AbsolutePath, contents: impl Into<Vec<u8>>) -> Self {
        Self { path, contents: contents.into() }
    }
}
