//! `make gpu-check` runs this program. It checks the real daemon with this machine's real GPUs
//! against the stand-in kubelet. Its one optional argument is the driver's root.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use devplug_testkit::{Rig, check_gpus};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let rig = Rig::new(std::env::current_exe()?.with_file_name("devplugd"))
        .with_real(&["sysfs-root", "dev-root"]);
    let root = std::env::args().nth(1);
    let settings = root.as_ref().map(|root| format!("driver_root = {root:?}")).unwrap_or_default();
    let own =
        root.map(|root| Path::new(&root).join("usr/bin/nvidia-smi")).filter(|smi| smi.exists());
    let findings = check_gpus(
        &rig,
        &own.unwrap_or_else(|| PathBuf::from("nvidia-smi")),
        &settings,
        "/".as_ref(),
    );
    findings.lines.iter().for_each(|line| println!("{line}"));
    let failures = findings.failures().count();
    println!("{failures} of the checks failed");
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
