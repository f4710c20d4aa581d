//! These are the generated wire types.

#![allow(missing_docs, clippy::unwrap_used)]

/// The PodResources API. It is public for the tests' stand-in kubelet.
pub mod pod_resources {
    tonic::include_proto!("v1");
}

#[allow(dead_code, reason = "only the reply to Allocate is read")]
pub(crate) mod device_plugin {
    tonic::include_proto!("v1beta1");
}
