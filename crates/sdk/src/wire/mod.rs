//! This module implements the backend protocol (`proto/backend.proto`). Workers use this module,
//! and backends do not.
//!
//! Decoding validates, so the daemon never sees an invalid ID or path from a faulty backend.
//!
//! # Adding a call
//!
//! [`Request`], [`Reply`] and [`DecodeError`] are frozen like all released types, and the protocol
//! is not. A new call gets new fields in the protocol's two `oneof`s, and variants in a second pair
//! of enums beside these, which are `#[non_exhaustive]`. [`answerer`] serves both pairs, and the
//! first pair decodes the new messages as [`DecodeError::Unknown`]. More data for an old call goes
//! in a new type that contains the old one, as [`ExtendedDescription`] does.
//!
//! Each addition raises the minor of [`abi::VERSION`](crate::abi::VERSION). A library of a lower
//! minor does not know a new call, so the worker must not pass that call on.

mod answer;
mod changes;
mod convert;
mod describe;
mod edits;
mod extended_edits;
mod labels;
mod message;
mod pb;
mod scan;
mod value;

pub use answer::{Answerer, answerer};
pub use changes::ScanReply;
pub use convert::DecodeError;
pub use labels::LabelsReply;
pub use message::{ExtendedDescription, Reply, Request};
pub use scan::INVALID_DEVICE;

#[cfg(test)]
mod tests;
