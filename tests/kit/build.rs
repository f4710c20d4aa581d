//! Builds the fake NVML as a shared library.

use std::path::PathBuf;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=fake_nvml.c");
    let library = PathBuf::from(std::env::var("OUT_DIR")?).join("libnvidia-ml.so.1");
    let mut compiler =
        cc::Build::new().pic(true).warnings_into_errors(true).get_compiler().to_command();
    let status = compiler
        .args(["-shared", "-pthread", "fake_nvml.c", "-ldl", "-o"])
        .arg(library)
        .status()?;
    if status.success() { Ok(()) } else { Err("the fake NVML does not compile".into()) }
}
