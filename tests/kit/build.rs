//! This script builds the fake NVML of a new driver and of an old one, a program that loads
//! libraries, and the library that injects faults.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=fake_nvml");
    println!("cargo::rerun-if-changed=load.c");
    println!("cargo::rerun-if-changed=faults.c");
    let sources = ["card", "events", "mig", "script"].map(|name| format!("fake_nvml/{name}.c"));
    let library = [&["-shared", "-pthread"][..], &sources.each_ref().map(String::as_str)].concat();
    compile("nvml.so", &library)?;
    compile("old-nvml.so", &[&library[..], &["-DOLD_DRIVER"]].concat())?;
    compile("faults.so", &["-shared", "faults.c"])?;
    compile("load", &["load.c"])
}

fn compile(name: &str, args: &[&str]) -> Result<(), Box<dyn Error>> {
    let mut compiler =
        cc::Build::new().pic(true).warnings_into_errors(true).get_compiler().to_command();
    let output = PathBuf::from(std::env::var("OUT_DIR")?).join(name);
    let status = compiler.args(args).args(["-ldl", "-o"]).arg(output).status()?;
    if status.success() { Ok(()) } else { Err(format!("{name} does not compile").into()) }
}
