//! These are the generated wire types. They are public for the tests' stand-in kubelet.

#![allow(missing_docs, clippy::unwrap_used)]

pub mod claims {
    tonic::include_proto!("k8s.io.kubelet.pkg.apis.dra.v1");
}
pub mod health {
    tonic::include_proto!("v1alpha1");
}
pub mod registration {
    tonic::include_proto!("pluginregistration");
}
