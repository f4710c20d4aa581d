//! This module defines the call for edits with the data that its frozen types cannot carry.

use std::collections::BTreeMap;

use crate::cdi::CdiKind;
use crate::edits::{EditsRequest, ResourceEdits, Variable};
use crate::name::DeviceId;
use crate::path::AbsolutePath;

/// The argument of [`Backend::extended_edits`](crate::Backend::extended_edits).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExtendedEditsRequest {
    /// The part that ABI 1.0 has.
    pub request: EditsRequest,
    /// The entry's `replicas`, which is the number of containers that can share each device.
    pub replicas: u32,
}

impl ExtendedEditsRequest {
    /// Creates a request for devices that `replicas` containers can share.
    pub fn new(request: EditsRequest, replicas: u32) -> Self {
        Self { request, replicas }
    }
}

/// The answer to an [`ExtendedEditsRequest`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExtendedEdits {
    /// The part that ABI 1.0 has.
    pub edits: ResourceEdits,
    /// The hooks of the CDI entries in `edits`, in the order in which they run.
    pub cdi_hooks: Vec<CdiHook>,
    /// The devices that would not work as this entry grants them, each with the reason. Unlike a
    /// device that `edits` refuses, such a device keeps its CDI entries and its host files.
    pub unhealthy: BTreeMap<DeviceId, String>,
}

impl ExtendedEdits {
    /// Creates an answer that has nothing but `edits`.
    pub fn new(edits: ResourceEdits) -> Self {
        Self { edits, ..Self::default() }
    }
}

/// A program of the host that the runtime runs after it has mounted a container's files, and before
/// it enters the container's root. OCI calls this a `createContainer` hook. If the program fails,
/// the container does not start.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CdiHook {
    /// The kind of the [`CdiEntry`](crate::CdiEntry) that the hook belongs to.
    pub kind: CdiKind,
    /// The name of that entry.
    pub name: Option<DeviceId>,
    /// The path of the program on the host.
    pub path: AbsolutePath,
    /// The program's arguments, beginning with its own name.
    pub args: Vec<String>,
    /// The program's environment variables.
    pub env: Vec<Variable>,
}

impl CdiHook {
    /// Creates a hook with an empty environment, which runs once with any device of `kind`.
    pub fn new(kind: CdiKind, path: AbsolutePath, args: Vec<String>) -> Self {
        Self { kind, name: None, path, args, env: Vec::new() }
    }
}
