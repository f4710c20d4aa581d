//! This script compiles the kubelet's device-plugin API. It uses protox, so that the build needs no
//! `protoc`.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/deviceplugin.proto");
    let compiler = tonic_prost_build::configure().build_transport(false).btree_map(".");
    let api = protox::compile(["deviceplugin.proto"], ["../../proto"])?;
    compiler.clone().compile_fds(api.clone())?;
    // The daemon's own server uses the same messages, except that its lists come encoded.
    let dir = PathBuf::from(env::var("OUT_DIR")?).join("server");
    fs::create_dir_all(&dir)?;
    let server = compiler.build_client(false).out_dir(dir).extern_path(".v1beta1", "crate::proto");
    let list = "crate::encoded_list::EncodedList";
    Ok(server.extern_path(".v1beta1.ListAndWatchResponse", list).compile_fds(api)?)
}
