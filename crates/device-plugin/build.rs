//! Compiles the kubelet's device-plugin API. protox spares the build a `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/deviceplugin.proto");
    let compiler = tonic_prost_build::configure().build_transport(false).btree_map(".");
    Ok(compiler.compile_fds(protox::compile(["deviceplugin.proto"], ["../../proto"])?)?)
}
