//! This module converts edits to and from protobuf.

use std::sync::Arc;

use super::convert::{DecodeError, decode_all, encode_all};
use super::pb::variable::Merge as WireMerge;
use super::{pb, value};
use crate::backend::PrepareRequest;
use crate::edits::{
    CdiEntry, Edits, EditsRequest, HostFile, Merge, Mount, Node, ResourceEdits, Variable,
};
use crate::invalid::Invalid;
use crate::path::AbsolutePath;

impl From<EditsRequest> for pb::EditsRequest {
    fn from(request: EditsRequest) -> Self {
        Self {
            resource: request.resource.to_string(),
            options: value::encode_map(request.options),
            cdi: request.cdi,
            devices: request.devices.iter().map(ToString::to_string).collect(),
            replicas: 1,
        }
    }
}

impl TryFrom<pb::EditsRequest> for EditsRequest {
    type Error = DecodeError;

    fn try_from(request: pb::EditsRequest) -> Result<Self, DecodeError> {
        Ok(Self {
            resource: request.resource.parse()?,
            options: value::decode_map(request.options)?,
            cdi: request.cdi,
            devices: request.devices.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
        })
    }
}

impl From<PrepareRequest> for pb::PrepareRequest {
    fn from(PrepareRequest { resource, options, devices }: PrepareRequest) -> Self {
        let devices = devices.iter().map(ToString::to_string).collect();
        Self { resource: resource.to_string(), options: value::encode_map(options), devices }
    }
}

impl TryFrom<pb::PrepareRequest> for PrepareRequest {
    type Error = DecodeError;

    fn try_from(request: pb::PrepareRequest) -> Result<Self, DecodeError> {
        let devices = request.devices.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        let options = value::decode_map(request.options)?;
        Ok(Self { resource: request.resource.parse()?, options, devices })
    }
}

impl From<ResourceEdits> for pb::ResourceEdits {
    fn from(edits: ResourceEdits) -> Self {
        let mut wire = Self { common: Some(edits.common.into()), ..Self::default() };
        for (id, result) in edits.devices {
            match result {
                Ok(edits) => wire.devices.extend([(id.to_string(), edits.into())]),
                Err(reason) => wire.refused.extend([(id.to_string(), reason)]),
            }
        }
        wire
    }
}

impl TryFrom<pb::ResourceEdits> for ResourceEdits {
    type Error = DecodeError;

    fn try_from(wire: pb::ResourceEdits) -> Result<Self, DecodeError> {
        let common = wire.common.unwrap_or_default().try_into()?;
        let mut edits = Self { common, ..Self::default() };
        for (id, device) in wire.devices {
            // Invalid edits affect only their own device.
            edits.devices.insert(id.parse()?, Edits::try_from(device).map_err(|e| e.to_string()));
        }
        for (id, reason) in wire.refused {
            edits.devices.insert(id.parse()?, Err(reason));
        }
        Ok(edits)
    }
}

impl From<Edits> for pb::Edits {
    fn from(edits: Edits) -> Self {
        let files = edits.files.into_iter();
        let files = files.map(|f| pb::HostFile { path: f.path.to_string(), contents: f.contents });
        Self {
            nodes: encode_all(edits.nodes),
            mounts: encode_all(edits.mounts),
            env: encode_all(edits.env),
            cdi_names: edits.cdi_names,
            cdi_entries: edits
                .cdi_entries
                .into_iter()
                .map(|e| Arc::unwrap_or_clone(e).into())
                .collect(),
            cdi_kind: edits.cdi_kind.map(|kind| kind.to_string()),
            files: files.collect(),
        }
    }
}

impl TryFrom<pb::Edits> for Edits {
    type Error = DecodeError;

    fn try_from(wire: pb::Edits) -> Result<Self, DecodeError> {
        let entries: Vec<CdiEntry> = decode_all(wire.cdi_entries)?;
        let file =
            |file: pb::HostFile| Ok(HostFile { path: file.path.parse()?, contents: file.contents });
        Ok(Self {
            nodes: decode_all(wire.nodes)?,
            mounts: decode_all(wire.mounts)?,
            env: decode_all(wire.env)?,
            cdi_names: wire.cdi_names,
            cdi_entries: entries.into_iter().map(Arc::new).collect(),
            cdi_kind: wire.cdi_kind.map(|kind| kind.parse()).transpose()?,
            files: wire.files.into_iter().map(file).collect::<Result<_, DecodeError>>()?,
        })
    }
}

impl From<CdiEntry> for pb::CdiEntry {
    fn from(entry: CdiEntry) -> Self {
        Self {
            kind: entry.kind.to_string(),
            name: entry.name.map(|name| name.to_string()),
            nodes: encode_all(entry.nodes),
            mounts: encode_all(entry.mounts),
            env: encode_all(entry.env),
        }
    }
}

impl TryFrom<pb::CdiEntry> for CdiEntry {
    type Error = DecodeError;

    fn try_from(entry: pb::CdiEntry) -> Result<Self, DecodeError> {
        Ok(Self {
            kind: entry.kind.parse()?,
            name: entry.name.map(|name| name.parse()).transpose()?,
            nodes: decode_all(entry.nodes)?,
            mounts: decode_all(entry.mounts)?,
            env: decode_all(entry.env)?,
        })
    }
}

impl From<Node> for pb::Node {
    fn from(node: Node) -> Self {
        Self {
            host_path: node.host_path.to_string(),
            container_path: node.container_path.to_string(),
            permissions: node.permissions.to_string(),
            alias: node.alias.map(|alias| alias.to_string()),
        }
    }
}

impl TryFrom<pb::Node> for Node {
    type Error = DecodeError;

    fn try_from(node: pb::Node) -> Result<Self, DecodeError> {
        let (host_path, container_path) = paths(&node.host_path, &node.container_path)?;
        let permissions = Some(node.permissions).filter(|text| !text.is_empty());
        Ok(Self {
            host_path,
            container_path,
            permissions: permissions.map(|text| text.parse()).transpose()?.unwrap_or_default(),
            alias: node.alias.map(|alias| alias.parse()).transpose()?,
        })
    }
}

impl From<Mount> for pb::Mount {
    fn from(mount: Mount) -> Self {
        Self {
            host_path: mount.host_path.to_string(),
            container_path: mount.container_path.to_string(),
            read_only: mount.read_only,
        }
    }
}

impl TryFrom<pb::Mount> for Mount {
    type Error = DecodeError;

    fn try_from(mount: pb::Mount) -> Result<Self, DecodeError> {
        let (host_path, container_path) = paths(&mount.host_path, &mount.container_path)?;
        Ok(Self { host_path, container_path, read_only: mount.read_only })
    }
}

fn paths(host: &str, container: &str) -> Result<(AbsolutePath, AbsolutePath), Invalid> {
    Ok((host.parse()?, if container.is_empty() { host } else { container }.parse()?))
}

impl From<Variable> for pb::Variable {
    fn from(variable: Variable) -> Self {
        Self {
            name: variable.name().to_owned(),
            value: variable.value().to_owned(),
            merge: i32::from(match variable.merge() {
                Merge::Set => WireMerge::Set,
                Merge::Join => WireMerge::Join,
                Merge::JsonUnion => WireMerge::JsonUnion,
            }),
        }
    }
}

impl TryFrom<pb::Variable> for Variable {
    type Error = DecodeError;

    fn try_from(variable: pb::Variable) -> Result<Self, DecodeError> {
        let merge = match WireMerge::try_from(variable.merge) {
            Ok(WireMerge::Set) => Merge::Set,
            Ok(WireMerge::Join) => Merge::Join,
            Ok(WireMerge::JsonUnion) => Merge::JsonUnion,
            Err(_) => return Err(DecodeError::Unknown("variable's merge")),
        };
        Ok(Self::new(&variable.name, variable.value, merge)?)
    }
}
