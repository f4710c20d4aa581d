//! This module defines what all conversions between the model and the protocol share.

use crate::invalid::Invalid;

/// The reason why some bytes are not a valid message.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are not protobuf.
    #[error(transparent)]
    Syntax(#[from] prost::DecodeError),
    /// A field breaks a rule of the model.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A required field is absent, or of a kind from a later release.
    #[error("a {0} is missing or of an unknown kind")]
    Unknown(&'static str),
}

pub(super) fn encode_all<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

pub(super) fn decode_all<A: TryInto<B>, B>(items: Vec<A>) -> Result<Vec<B>, A::Error> {
    items.into_iter().map(TryInto::try_into).collect()
}
