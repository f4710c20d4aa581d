//! This is the generated server, whose ListAndWatch takes lists that are already encoded.

#![allow(dead_code, clippy::unwrap_used)]

include!(concat!(env!("OUT_DIR"), "/server/v1beta1.rs"));
