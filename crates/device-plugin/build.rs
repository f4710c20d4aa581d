//! This script compiles the kubelet's device-plugin API. It uses protox, so that the build needs no
//! `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/deviceplugin.proto");
    let compiler = tonic_prost_build::configure().build_transport(false).btree_map(".");
    Ok(compiler.compile_fds(protox::compile(["deviceplugin.proto"], ["../../proto"])?)?)
}
