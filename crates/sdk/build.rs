//! This build script compiles the backend protocol. protox stands in for protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/backend.proto");
    let mut files = protox::compile(["backend.proto"], ["../../proto"])?;
    // A map has the encoding of a list of pairs. As a list, a device's attributes need not be sorted
    // into a second map on each side.
    let messages = files.file.iter_mut().flat_map(|file| &mut file.message_type);
    let nested = messages.flat_map(|message| &mut message.nested_type);
    nested.filter(|entry| entry.name() == "AttributesEntry").for_each(|entry| entry.options = None);
    // The positions of comments would not fit the changed messages.
    files.file.iter_mut().for_each(|file| file.source_code_info = None);
    prost_build::Config::new().btree_map(["."]).compile_fds(files)?;
    Ok(())
}
