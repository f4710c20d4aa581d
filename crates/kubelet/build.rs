//! Compiles the kubelet's contracts. protox stands in for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let names = ["deviceplugin.proto", "podresources.proto"];
    names.iter().for_each(|name| println!("cargo::rerun-if-changed=../../proto/{name}"));
    let files = protox::compile(names, ["../../proto"])?;
    tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(files)?;
    Ok(())
}
