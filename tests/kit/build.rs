//! This script builds the kit's programs and libraries that are written in C.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=fake_nvml");
    let sources = ["card", "events", "mig", "script"].map(|name| format!("fake_nvml/{name}.c"));
    let library = [&["-shared", "-pthread"][..], &sources.each_ref().map(String::as_str)].concat();
    compile("nvml.so", &library)?;
    compile("old-nvml.so", &[&library[..], &["-DOLD_DRIVER"]].concat())?;
    compile("faults.so", &["-shared", "faults.c"])?;
    compile("fake_cuda.so", &["-shared", "-Wl,-soname,libcuda.so.1", "fake_cuda.c"])?;
    ["load", "cuda_check", "fake_mps"]
        .iter()
        .try_for_each(|name| compile(name, &[&format!("{name}.c")]))
}

fn compile(name: &str, args: &[&str]) -> Result<(), Box<dyn Error>> {
    for source in args.iter().filter(|arg| arg.ends_with(".c")) {
        println!("cargo::rerun-if-changed={source}");
    }
    let mut compiler =
        cc::Build::new().pic(true).warnings_into_errors(true).get_compiler().to_command();
    let output = PathBuf::from(std::env::var("OUT_DIR")?).join(name);
    let status = compiler.args(args).args(["-ldl", "-o"]).arg(output).status()?;
    if status.success() { Ok(()) } else { Err(format!("{name} does not compile").into()) }
}
