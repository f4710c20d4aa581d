//! This module includes the types that prost generates from `proto/backend.proto`.

include!(concat!(env!("OUT_DIR"), "/devplug.backend.v1.rs"));
