//! This module encodes and decodes a scan that may be answered with changes. It uses the request of
//! the plain scan, whose decoders ignore the added field.

use prost::Message;

use super::convert::DecodeError;
use super::pb;
use super::scan::reported_id;
use crate::changes::{Changes, ChangesRequest};
use crate::name::DeviceId;
use crate::scan::Snapshot;

/// The reply to a scan.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanReply {
    /// The devices, faults and notes.
    pub snapshot: Snapshot,
    /// The devices that are gone, if the reply is [`Changes`]. Otherwise the snapshot has all devices.
    pub removed: Option<Vec<DeviceId>>,
}

impl ScanReply {
    /// Creates a reply.
    pub fn new(snapshot: Snapshot, removed: Option<Vec<DeviceId>>) -> Self {
        Self { snapshot, removed }
    }

    /// Decodes and validates a reply. Returns `None` if it is neither a snapshot nor changes.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        Ok(match pb::Reply::decode(bytes)?.body {
            Some(pb::reply::Body::Snapshot(all)) => Some(Self::new(all.try_into()?, None)),
            Some(pb::reply::Body::Changes(pb::Changes { snapshot, removed })) => {
                let removed = removed.iter().map(|id| reported_id(id)).collect();
                Some(Self::new(snapshot.unwrap_or_default().try_into()?, Some(removed)))
            }
            _ => None,
        })
    }
}

impl Changes {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let removed = self.removed.iter().map(ToString::to_string).collect();
        let wire = pb::Changes { snapshot: Some(self.snapshot.into()), removed };
        pb::Reply { body: Some(pb::reply::Body::Changes(wire)) }.encode_to_vec()
    }
}

impl ChangesRequest {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let devices = self.devices.iter().map(ToString::to_string).collect();
        let changes = Some(pb::ChangesRequest { devices });
        let wire = pb::ScanRequest { changes, ..self.request.into() };
        pb::Request { call: Some(pb::request::Call::Scan(wire)) }.encode_to_vec()
    }
}

impl TryFrom<pb::ScanRequest> for ChangesRequest {
    type Error = DecodeError;

    fn try_from(mut wire: pb::ScanRequest) -> Result<Self, DecodeError> {
        let devices = wire.changes.take().unwrap_or_default().devices;
        let devices = devices.iter().map(|id| id.parse()).collect::<Result<_, _>>()?;
        Ok(Self::new(wire.try_into()?, devices))
    }
}
