//! This module runs a CUDA kernel on one device, in a root that has only glibc and what the CDI spec
//! brings.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use super::findings::Findings;
use super::spec::ContainerEdits;
use crate::sysfs::link;
use crate::{Rig, put};

const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuda_check"));
const NO_NAMESPACE: i32 = 77;
const THREADS: u32 = 32;
const GLIBC: [&str; 6] =
    ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"];
/// Every container has these.
const STANDARD_PATHS: [&str; 5] = ["/proc", "/sys", "/dev/null", "/dev/zero", "/dev/urandom"];
const BUSY: &str = "CUDA error 46";
/// Each of CUDA's likelier errors is paired with its meaning.
const ERRORS: [(u32, &str); 8] = [
    (34, "libcuda is only a stub"),
    (100, "it sees no device"),
    (218, "the driver cannot compile the kernel"),
    (221, "libnvidia-ptxjitcompiler is missing"),
    (802, "the NVLink fabric is not ready"),
    (803, "libcuda does not match the kernel module"),
    (804, "a compatibility libcuda does not support this GPU"),
    (999, "/dev/nvidia-uvm may be missing"),
];

/// Returns whether the kernel ran.
pub(super) fn check(rig: &Rig, id: &str, edits: &ContainerEdits, findings: &mut Findings) -> bool {
    put(&rig.path("cuda-check"), PROGRAM);
    // A result that an earlier run left in the GPU's memory must not pass.
    let seed = std::process::id();
    let mut output = run_in_root(rig, edits, seed);
    let mut place = "in a root with only the spec's files";
    if output.status.code() == Some(NO_NAMESPACE) {
        let cause = String::from_utf8_lossy(&output.stderr);
        findings
            .note(format!("{id}: this user cannot make a root ({}); try as root", cause.trim()));
        (output, place) =
            (run_on_host(rig, id, edits, seed), "on the host, with the spec's libraries");
    }
    let [printed, error] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let (words, error) = (Vec::from_iter(printed.split(' ')), error.trim());
    match &words[..] {
        [count, uuid, results @ ..] if output.status.success() => {
            let is_granted = *count == "1" && id.replace('-', "").contains(uuid);
            findings.check(is_granted, format!("{id}: CUDA sees {count} device(s), first {uuid}"));
            let is_right =
                (0..THREADS).map(|n| (n * n + seed).to_string()).eq(results.iter().copied());
            let result = if is_right { "the right" } else { "a wrong" };
            findings.check(is_right, format!("{id}: a kernel gave {result} result {place}"));
        }
        _ if error.ends_with(BUSY) => {
            findings
                .note(format!("{id}: no kernel ran, because another program has it exclusively"));
        }
        _ => {
            let known = ERRORS.iter().find(|(code, _)| error.ends_with(&format!("error {code}")));
            let meaning = known.map_or(output.status.to_string(), |(_, text)| (*text).to_owned());
            findings.check(false, format!("{id}: no kernel ran {place}: {error} ({meaning})"));
        }
    }
    output.status.success()
}

fn run_in_root(rig: &Rig, edits: &ContainerEdits, seed: u32) -> Output {
    let (root, libc) = (tempfile::tempdir_in(rig.path("")).unwrap(), mapped("libc"));
    let glibc =
        GLIBC.map(|name| libc.with_file_name(name)).into_iter().filter(|path| path.exists());
    let mut paths = BTreeMap::from_iter(
        glibc
            .chain(STANDARD_PATHS.map(PathBuf::from))
            .map(|path| (path.display().to_string(), path)),
    );
    paths.extend([
        ("/ld.so".to_owned(), mapped("ld")),
        ("/cuda-check".to_owned(), rig.path("cuda-check")),
    ]);
    paths.extend(edits.paths.clone());
    // A loader may know its default directories only by these names.
    ["lib", "lib64"].iter().for_each(|dir| {
        fs::create_dir_all(root.path().join("usr").join(dir)).unwrap();
        link(&root.path().join(dir), format!("usr/{dir}"));
    });
    ["tmp", "dev/shm"].iter().for_each(|dir| fs::create_dir_all(root.path().join(dir)).unwrap());
    let mut command = command(edits);
    command.arg(rig.path("cuda-check")).arg("enter").arg(root.path());
    for (target, source) in &paths {
        let mount_point = root.path().join(&target[1..]);
        if source.is_dir() {
            fs::create_dir_all(mount_point).unwrap()
        } else {
            put(&mount_point, "")
        }
        command.arg(source).arg(target);
    }
    command.args(["--", "/ld.so", "/cuda-check", "run", &seed.to_string()]).output().unwrap()
}

/// Runs the kernel where no root can be made. This cannot show that the spec is complete.
fn run_on_host(rig: &Rig, id: &str, edits: &ContainerEdits, seed: u32) -> Output {
    let dir = rig.path("libraries");
    for (target, source) in edits.paths.iter().filter(|(target, _)| target.contains(".so")) {
        link(&dir.join(Path::new(target).file_name().unwrap()), source);
    }
    let mut command = command(edits);
    command.env("CUDA_VISIBLE_DEVICES", id).args(["--inhibit-cache", "--library-path"]).arg(dir);
    command.arg(rig.path("cuda-check")).args(["run", &seed.to_string()]).output().unwrap()
}

/// Returns a command for this process's dynamic loader, with only the spec's environment.
fn command(edits: &ContainerEdits) -> Command {
    let mut command = Command::new(mapped("ld"));
    command.env_clear().envs(edits.env.clone()).env("CUDA_CACHE_DISABLE", "1");
    // The kernel must not become a client of an MPS control daemon that runs on this machine.
    command.env("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent");
    command
}

/// Returns the path of a library of this process, such as `libc.so.6` or `libc-2.31.so` for `libc`.
fn mapped(stem: &str) -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let is_it =
        |line: &&str| line.rsplit('/').next().unwrap().split(['.', '-']).next() == Some(stem);
    let line = maps.lines().find(is_it).unwrap();
    line[line.find('/').unwrap()..].into()
}
