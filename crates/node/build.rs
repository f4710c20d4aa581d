//! This script compiles the kubelet's APIs that the crate reads. It uses protox, so that the build
//! needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let compiler = tonic_prost_build::configure().build_transport(false).btree_map(".");
    compiler.clone().compile_fds(protox::compile(["podresources.proto"], ["../../proto"])?)?;
    // The checkpoint contains replies to Allocate, so only the messages of this API are needed.
    let messages = compiler.build_client(false).build_server(false);
    Ok(messages.compile_fds(protox::compile(["deviceplugin.proto"], ["../../proto"])?)?)
}
