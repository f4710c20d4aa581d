//! This script compiles the kubelet's APIs for DRA drivers.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let names = ["dra.proto", "drahealth.proto", "pluginregistration.proto"];
    names.iter().for_each(|name| println!("cargo::rerun-if-changed=../../proto/{name}"));
    let compiler = tonic_prost_build::configure().build_transport(false).btree_map(".");
    Ok(compiler.compile_fds(protox::compile(names, ["../../proto"])?)?)
}
