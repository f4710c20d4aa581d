//! Edits on the wire.

use super::pb::variable::Merge as WireMerge;
use super::{DecodeError, pb, value};
use crate::{Edits, EditsRequest, HostFile, Merge, Mount, Node, ResourceEdits, Variable};

impl From<EditsRequest> for pb::EditsRequest {
    fn from(request: EditsRequest) -> Self {
        Self {
            resource: request.resource.to_string(),
            options: value::encode_map(request.options),
            devices: request.devices.iter().map(ToString::to_string).collect(),
        }
    }
}

impl TryFrom<pb::EditsRequest> for EditsRequest {
    type Error = DecodeError;

    fn try_from(request: pb::EditsRequest) -> Result<Self, DecodeError> {
        Ok(Self {
            resource: request.resource.parse()?,
            options: value::decode_map(request.options)?,
            devices: request.devices.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
        })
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
            // Bad edits cost only their own device.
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
        let nodes = edits.nodes.into_iter().map(|node| pb::Node {
            host_path: node.host_path.to_string(),
            container_path: node.container_path.to_string(),
            permissions: node.permissions.to_string(),
            alias: node.alias.map(|alias| alias.to_string()),
        });
        let mounts = edits.mounts.into_iter().map(|mount| pb::Mount {
            host_path: mount.host_path.to_string(),
            container_path: mount.container_path.to_string(),
            read_only: mount.read_only,
        });
        let env = edits.env.into_iter().map(|variable| pb::Variable {
            name: variable.name().to_owned(),
            value: variable.value().to_owned(),
            merge: i32::from(match variable.merge() {
                Merge::Set => WireMerge::Set,
                Merge::Join => WireMerge::Join,
                Merge::JsonUnion => WireMerge::JsonUnion,
            }),
        });
        let files = edits.files.into_iter();
        let files = files.map(|f| pb::HostFile { path: f.path.to_string(), contents: f.contents });
        Self {
            nodes: nodes.collect(),
            mounts: mounts.collect(),
            env: env.collect(),
            cdi_names: edits.cdi_names,
            cdi_kind: edits.cdi_kind.map(|kind| kind.to_string()),
            files: files.collect(),
        }
    }
}

impl TryFrom<pb::Edits> for Edits {
    type Error = DecodeError;

    fn try_from(wire: pb::Edits) -> Result<Self, DecodeError> {
        let cdi_kind = wire.cdi_kind.map(|kind| kind.parse()).transpose()?;
        let mut edits = Self { cdi_names: wire.cdi_names, cdi_kind, ..Self::default() };
        for node in wire.nodes {
            edits.nodes.push(Node {
                host_path: node.host_path.parse()?,
                container_path: node.container_path.parse()?,
                permissions: node.permissions.parse()?,
                alias: node.alias.map(|alias| alias.parse()).transpose()?,
            });
        }
        for mount in wire.mounts {
            edits.mounts.push(Mount {
                host_path: mount.host_path.parse()?,
                container_path: mount.container_path.parse()?,
                read_only: mount.read_only,
            });
        }
        for variable in wire.env {
            let merge = match WireMerge::try_from(variable.merge) {
                Ok(WireMerge::Set) => Merge::Set,
                Ok(WireMerge::Join) => Merge::Join,
                Ok(WireMerge::JsonUnion) => Merge::JsonUnion,
                Err(_) => return Err(DecodeError::Unknown("variable's merge")),
            };
            edits.env.push(Variable::new(&variable.name, variable.value, merge)?);
        }
        for file in wire.files {
            edits.files.push(HostFile { path: file.path.parse()?, contents: file.contents });
        }
        Ok(edits)
    }
}
