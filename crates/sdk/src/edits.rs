//! What a container needs in order to use a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::cdi::CdiKind;
use crate::invalid::Invalid;
use crate::name::{DeviceId, ResourceName};
use crate::path::{AbsolutePath, Permissions};
use crate::value::Options;

/// Asks for the edits of devices that one entry of the config took.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditsRequest {
    /// The resource that they are offered as.
    pub resource: ResourceName,
    /// The entry's `options`.
    pub options: Options,
    /// Whether the entry hands devices over through CDI.
    pub cdi: bool,
    /// Devices of the latest scan.
    pub devices: Vec<DeviceId>,
}

/// The answer to an [`EditsRequest`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceEdits {
    /// Needed once, whichever of the devices a container gets.
    pub common: Edits,
    /// Needed for each device, or why it cannot be handed over. A device that is left out is
    /// unhealthy too.
    pub devices: BTreeMap<DeviceId, Result<Edits, String>>,
}

/// Changes to a container, and to the host on its behalf.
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
    /// Device nodes.
    pub nodes: Vec<Node>,
    /// Bind mounts.
    pub mounts: Vec<Mount>,
    /// Environment variables.
    pub env: Vec<Variable>,
    /// CDI devices that the container gets, as `vendor/class=name`: those of `cdi_entries`, or of
    /// specs that something else maintains.
    pub cdi_names: Vec<String>,
    /// The device as CDI should have it, where that is not its nodes and mounts. These then stay in
    /// the reply. Give the entries even with CDI off, for pods that were admitted with it on.
    pub cdi_entries: Vec<Arc<CdiEntry>>,
    /// The kind under which the core's own CDI spec has the device, if other programs rely on one.
    pub cdi_kind: Option<CdiKind>,
    /// Files that the core writes before it offers the device.
    pub files: Vec<HostFile>,
}

impl Edits {
    /// Appends all of `other`.
    pub fn extend(&mut self, other: &Self) {
        // Each device keeps its edits, so spare room would add up.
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

/// A part of a CDI spec that the core writes as it stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CdiEntry {
    /// The spec.
    pub kind: CdiKind,
    /// The CDI device that it defines. With none, it applies once with any device of the kind.
    pub name: Option<DeviceId>,
    /// Device nodes.
    pub nodes: Vec<Node>,
    /// Bind mounts.
    pub mounts: Vec<Mount>,
    /// Variables. CDI cannot merge them, and they replace those of the reply.
    pub env: Vec<Variable>,
}

/// A device node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// Where the host has it now.
    pub host_path: AbsolutePath,
    /// Where the container gets it.
    pub container_path: AbsolutePath,
    /// What the container may do with it.
    pub permissions: Permissions,
    /// A lasting name, unique within the backend, for a node that the kernel may renumber. The
    /// kubelet replays old replies, so the core hands out a link of this name and keeps it true.
    pub alias: Option<DeviceId>,
}

impl Node {
    /// A node that the container can read and write at the host's path.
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
    /// The source.
    pub host_path: AbsolutePath,
    /// The target.
    pub container_path: AbsolutePath,
    /// Whether the container may only read.
    pub read_only: bool,
}

impl Mount {
    /// A read-only mount at the host's path.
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
    /// Refuses what no environment can hold.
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

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value, or this device's part of it.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// How it combines with earlier values of the same name.
    pub fn merge(&self) -> Merge {
        self.merge
    }
}

/// How the values that several devices give one variable combine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// The last value stands.
    Set,
    /// Joined by commas, in the order of the request, each once.
    Join,
    /// Each value is a JSON object; the result has the keys of all.
    JsonUnion,
}

/// A file on the host that other programs read to learn about a device. It is read-only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostFile {
    /// Where it goes. Missing directories are made.
    pub path: AbsolutePath,
    /// What it holds.
    pub contents: Vec<u8>,
}

impl HostFile {
    /// A file with these contents.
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
