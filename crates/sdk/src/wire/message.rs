//! This module encodes and decodes whole requests and replies.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use prost::Message;

use super::convert::DecodeError;
use super::{pb, value};
use crate::backend::{Backend, DEFAULT_OPEN_TIMEOUT_FACTOR, Error, PrepareRequest, Setup};
use crate::describe::Description;
use crate::doctor::DoctorCheck;
use crate::edits::{EditsRequest, ResourceEdits};
use crate::scan::{ScanRequest, Snapshot};

/// A call to a backend.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// This calls [`Backend::describe`].
    Describe,
    /// This calls [`Backend::open`].
    Open(Setup),
    /// This calls [`Backend::scan`].
    Scan(ScanRequest),
    /// This calls [`Backend::edits`].
    Edits(EditsRequest),
    /// This calls [`Backend::PREPARE`].
    Prepare(PrepareRequest),
}

/// A message from a backend.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// The call failed.
    Failure(Error),
    /// The backend called [`Host::wake`](crate::Host::wake). This message answers no request.
    Wake,
    /// The backend describes itself.
    Description(Description),
    /// The backend is open.
    Opened,
    /// The scan found this snapshot.
    Snapshot(Snapshot),
    /// The backend returns the requested edits.
    Edits(ResourceEdits),
    /// The devices are ready for their container.
    Prepared,
}

impl Request {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        use pb::request::Call;
        let call = match self {
            Self::Describe => Call::Describe(pb::Empty {}),
            Self::Open(setup) => Call::Open(pb::Setup {
                options: value::encode_map(setup.options),
                sysfs_root: setup.sysfs_root.into_os_string().into_vec(),
                dev_root: setup.dev_root.into_os_string().into_vec(),
                host_root: setup.host_root.into_os_string().into_vec(),
                timeout_ms: setup.timeout.as_millis().try_into().unwrap_or(u64::MAX),
            }),
            Self::Scan(request) => Call::Scan(request.into()),
            Self::Edits(request) => Call::Edits(request.into()),
            Self::Prepare(request) => Call::Prepare(request.into()),
        };
        pb::Request { call: Some(call) }.encode_to_vec()
    }

    /// Decodes and validates a request.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::from_call(pb::Request::decode(bytes)?.call)
    }

    pub(super) fn from_call(call: Option<pb::request::Call>) -> Result<Self, DecodeError> {
        use pb::request::Call;
        Ok(match call.ok_or(DecodeError::Unknown("call"))? {
            Call::Describe(_) => Self::Describe,
            Call::Open(setup) => Self::Open(Setup {
                options: value::decode_map(setup.options)?,
                sysfs_root: OsString::from_vec(setup.sysfs_root).into(),
                dev_root: OsString::from_vec(setup.dev_root).into(),
                host_root: OsString::from_vec(setup.host_root).into(),
                timeout: Duration::from_millis(setup.timeout_ms),
            }),
            Call::Scan(request) => Self::Scan(request.try_into()?),
            Call::Edits(request) => Self::Edits(request.try_into()?),
            Call::Prepare(request) => Self::Prepare(request.try_into()?),
            Call::Labels(_) => return Err(DecodeError::Unknown("call")),
        })
    }
}

impl Reply {
    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        use pb::reply::Body;
        let body = match self {
            Self::Failure(error) => Body::Failure(pb::Failure {
                waiting: matches!(error, Error::Waiting(_)),
                reason: error.to_string(),
            }),
            Self::Wake => Body::Wake(pb::Empty {}),
            Self::Description(description) => Body::Description(description.into()),
            Self::Prepared => Body::Prepared(pb::Empty {}),
            Self::Opened => Body::Opened(pb::Empty {}),
            Self::Snapshot(snapshot) => Body::Snapshot(snapshot.into()),
            Self::Edits(edits) => Body::Edits(edits.into()),
        };
        pb::Reply { body: Some(body) }.encode_to_vec()
    }

    /// Decodes and validates a reply.
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        use pb::reply::Body;
        Ok(match pb::Reply::decode(bytes)?.body.ok_or(DecodeError::Unknown("reply"))? {
            Body::Failure(pb::Failure { reason, waiting }) => {
                Self::Failure(if waiting { Error::Waiting(reason) } else { Error::Failed(reason) })
            }
            Body::Wake(_) => Self::Wake,
            Body::Description(description) => Self::Description(description.try_into()?),
            Body::Prepared(_) => Self::Prepared,
            Body::Opened(_) => Self::Opened,
            Body::Snapshot(snapshot) => Self::Snapshot(snapshot.try_into()?),
            Body::Edits(edits) => Self::Edits(edits.try_into()?),
            Body::Labels(_) | Body::Changes(_) => return Err(DecodeError::Unknown("reply")),
        })
    }
}

/// The reply to [`Request::Describe`], with the data that the frozen [`Description`] cannot carry.
/// [`Reply::decode`] reads the same bytes and ignores that data.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExtendedDescription {
    /// The part that ABI 1.0 has.
    pub description: Description,
    /// The result of [`Backend::doctor_check`]. A library of ABI 1.0 has none.
    pub doctor_check: Option<DoctorCheck>,
    /// The value of [`Backend::OPEN_TIMEOUT_FACTOR`].
    pub open_timeout_factor: u32,
    /// Whether the backend has [`Backend::LABELS`]. A library from before ABI 1.3 has not.
    pub has_labels: bool,
}

impl ExtendedDescription {
    /// Returns all that `B` says about itself.
    pub fn of<B: Backend>() -> Self {
        Self {
            description: Description::of::<B>(),
            doctor_check: B::doctor_check(),
            open_timeout_factor: B::OPEN_TIMEOUT_FACTOR,
            has_labels: B::LABELS.is_some(),
        }
    }

    /// Returns the bytes to send.
    pub fn encode(self) -> Vec<u8> {
        let doctor_check = self.doctor_check.map(Into::into);
        let wire = pb::Description {
            doctor_check,
            open_timeout_factor: Some(self.open_timeout_factor),
            has_labels: self.has_labels,
            ..self.description.into()
        };
        pb::Reply { body: Some(pb::reply::Body::Description(wire)) }.encode_to_vec()
    }

    /// Decodes and validates a reply. Returns `None` if the reply is not a description.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, DecodeError> {
        let Some(pb::reply::Body::Description(mut wire)) = pb::Reply::decode(bytes)?.body else {
            return Ok(None);
        };
        let doctor_check = wire.doctor_check.take().map(TryInto::try_into).transpose()?;
        let open_timeout_factor = wire.open_timeout_factor.unwrap_or(DEFAULT_OPEN_TIMEOUT_FACTOR);
        let has_labels = wire.has_labels;
        Ok(Some(Self {
            description: wire.try_into()?,
            doctor_check,
            open_timeout_factor,
            has_labels,
        }))
    }
}
