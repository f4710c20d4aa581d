//! The backend protocol (`proto/backend.proto`). Backends do not use this module; workers do.
//!
//! Decoding validates, so the core never holds an ID or a path that a faulty backend made up.
//!
//! # Adding a call
//!
//! [`Request`], [`Reply`] and [`DecodeError`] are frozen like all released types, and the protocol
//! is not. A new call gets new fields in the protocol's two `oneof`s, and variants in a second pair
//! of enums beside these, which are `#[non_exhaustive]`. [`answerer`] serves both pairs, and the
//! first pair decodes the new messages as [`DecodeError::Unknown`]. More data for an old call goes
//! the same way, in a new type that holds the old one.
//!
//! Each addition raises the minor of [`abi::VERSION`](crate::abi::VERSION). A library of a lower
//! minor does not know the call, so the worker must not pass it on.

mod answer;
mod convert;
mod describe;
mod edits;
mod message;
mod pb;
mod scan;
mod value;

pub use answer::{Answerer, answerer};
pub use convert::DecodeError;
pub use message::{ExtendedDescription, Reply, Request};
pub use scan::INVALID_DEVICE;

#[cfg(test)]
mod tests;
