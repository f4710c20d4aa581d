//! `make gpu-check` runs this program. It checks the `devplugd` beside it with this machine's real
//! GPUs, and prints a report for an issue. Its one optional argument is the driver's root.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use devplug_testkit::{Rig, check_gpus};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let root = env::args().nth(1);
    if root.as_ref().is_some_and(|root| !root.starts_with('/')) {
        eprintln!("Usage: gpu-check [ABSOLUTE PATH OF THE DRIVER'S ROOT]");
        return Ok(ExitCode::from(2));
    }
    let program = env::current_exe()?;
    let mut rig =
        Rig::new(program.with_file_name("devplugd")).with_real(&["sysfs-root", "dev-root"]);
    // The folder brings libudev, which a container with a GPU often lacks.
    let inherited =
        Vec::from_iter(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    let libraries = inherited.into_iter().chain([program.with_file_name("lib")]);
    rig.env.push(("LD_LIBRARY_PATH", env::join_paths(libraries)?));

    println!("```text");
    println!("{} on {}", rig.run(&["--version"]).stdout.trim(), env::consts::ARCH);
    for (file, start) in [
        ("/etc/os-release", "PRETTY_NAME="),
        ("/proc/sys/kernel/osrelease", ""),
        ("/proc/driver/nvidia/version", "NVRM version:"),
    ] {
        let text = fs::read_to_string(file).unwrap_or_default();
        let line = text.lines().find_map(|line| line.strip_prefix(start));
        println!("{file}: {}", line.unwrap_or("unknown").trim());
    }
    let settings = root.as_ref().map(|root| format!("driver_root = {root:?}")).unwrap_or_default();
    let own =
        root.map(|root| Path::new(&root).join("usr/bin/nvidia-smi")).filter(|smi| smi.exists());
    let smi = own.unwrap_or_else(|| PathBuf::from("nvidia-smi"));
    let findings = check_gpus(&rig, &smi, &settings, "/".as_ref());
    findings.lines.iter().for_each(|line| println!("{line}"));
    let failures = findings.failures().count();
    println!("{failures} of the checks failed\n```");
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
