//! This module encodes and decodes the call for labels.

use prost::Message;

use super::convert::{DecodeError, decode_all, encode_all};
use super::{pb, value};
use crate::labels::{ConfigEntry, Labels, LabelsRequest};

/// The reply to a [`LabelsRequest`]. Its labels are not validated, so that the daemon can drop a
/// bad one and keep the others.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LabelsReply {
    /// The labels that the backend gives the node.
    pub labels: Labels,
}

impl LabelsReply {
    /// Creates the reply.
    pub fn new(labels: Labels) -> Self {
        Self { labels }
    }

    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let wire = pb::Labels { labels: self.labels.into_iter().collect() };
        pb::Reply { body: Some(pb::reply::Body::Labels(wire)) }.encode_to_vec()
    }

    /// Decodes a reply. Returns `None` if the reply is of another kind.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        Ok(match pb::Reply::decode(bytes)?.body {
            Some(pb::reply::Body::Labels(wire)) => Some(Self::new(Labels::from_iter(wire.labels))),
            _ => None,
        })
    }
}

impl LabelsRequest {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let wire = pb::LabelsRequest { entries: encode_all(self.entries) };
        pb::Request { call: Some(pb::request::Call::Labels(wire)) }.encode_to_vec()
    }
}

impl TryFrom<pb::LabelsRequest> for LabelsRequest {
    type Error = DecodeError;

    fn try_from(wire: pb::LabelsRequest) -> Result<Self, DecodeError> {
        decode_all(wire.entries).map(Self::new)
    }
}

impl From<ConfigEntry> for pb::ConfigEntry {
    fn from(entry: ConfigEntry) -> Self {
        let ruled_out = entry.ruled_out.into_iter();
        Self {
            name: entry.name,
            replicas: entry.replicas,
            options: value::encode_map(entry.options),
            devices: entry.devices.iter().map(ToString::to_string).collect(),
            ruled_out: ruled_out
                .map(|(name, values)| (name, pb::config_entry::Values { values }))
                .collect(),
        }
    }
}

impl TryFrom<pb::ConfigEntry> for ConfigEntry {
    type Error = DecodeError;

    fn try_from(wire: pb::ConfigEntry) -> Result<Self, DecodeError> {
        Ok(Self {
            name: wire.name,
            replicas: wire.replicas,
            options: value::decode_map(wire.options)?,
            devices: wire.devices.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
            ruled_out: wire.ruled_out.into_iter().map(|(name, all)| (name, all.values)).collect(),
        })
    }
}
