//! These are the generated wire types. They are public for the tests' stand-in kubelet.

#![allow(missing_docs, clippy::unwrap_used)]

tonic::include_proto!("v1beta1");
