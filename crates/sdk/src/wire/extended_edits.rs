//! This module encodes and decodes the extended call for edits. It uses the messages of the plain
//! call, whose decoders ignore the added fields.

use prost::Message;

use super::convert::{DecodeError, decode_all, encode_all};
use super::pb;
use crate::extended_edits::{CdiHook, ExtendedEdits, ExtendedEditsRequest};

impl ExtendedEditsRequest {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let wire = pb::EditsRequest { replicas: self.replicas, ..self.request.into() };
        pb::Request { call: Some(pb::request::Call::Edits(wire)) }.encode_to_vec()
    }
}

impl TryFrom<pb::EditsRequest> for ExtendedEditsRequest {
    type Error = DecodeError;

    fn try_from(wire: pb::EditsRequest) -> Result<Self, DecodeError> {
        Ok(Self { replicas: wire.replicas.max(1), request: wire.try_into()? })
    }
}

impl ExtendedEdits {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let unhealthy = self.unhealthy.into_iter().map(|(id, reason)| (id.to_string(), reason));
        let wire = pb::ResourceEdits {
            cdi_hooks: encode_all(self.cdi_hooks),
            unhealthy: unhealthy.collect(),
            ..self.edits.into()
        };
        pb::Reply { body: Some(pb::reply::Body::Edits(wire)) }.encode_to_vec()
    }

    /// Decodes and validates a reply. Returns `None` if the reply has no edits.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        let Some(pb::reply::Body::Edits(mut wire)) = pb::Reply::decode(bytes)?.body else {
            return Ok(None);
        };
        let unhealthy = std::mem::take(&mut wire.unhealthy).into_iter();
        let unhealthy = unhealthy.map(|(id, reason)| Ok((id.parse()?, reason)));
        Ok(Some(Self {
            cdi_hooks: decode_all(std::mem::take(&mut wire.cdi_hooks))?,
            unhealthy: unhealthy.collect::<Result<_, DecodeError>>()?,
            edits: wire.try_into()?,
        }))
    }
}

impl From<CdiHook> for pb::CdiHook {
    fn from(hook: CdiHook) -> Self {
        Self {
            kind: hook.kind.to_string(),
            name: hook.name.map(|name| name.to_string()),
            path: hook.path.to_string(),
            args: hook.args,
            env: encode_all(hook.env),
        }
    }
}

impl TryFrom<pb::CdiHook> for CdiHook {
    type Error = DecodeError;

    fn try_from(hook: pb::CdiHook) -> Result<Self, DecodeError> {
        Ok(Self {
            kind: hook.kind.parse()?,
            name: hook.name.map(|name| name.parse()).transpose()?,
            path: hook.path.parse()?,
            args: hook.args,
            env: decode_all(hook.env)?,
        })
    }
}
