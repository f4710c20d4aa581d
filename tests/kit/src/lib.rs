//! This crate has the tools for testing the real `devplugd` binary: a stand-in kubelet, a fake NVML
//! and a builder of sysfs trees. A test starts from a [`Rig`], which ties them together in one
//! temporary directory. The daemon's tests, the end-to-end suites and the benchmark all use it. A
//! helper that cannot do its job panics, which fails the test.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod amd;
mod daemon;
pub mod dra;
mod faults;
mod gpu_check;
mod gpus;
pub mod kubelet;
mod libraries;
mod nic;
mod nvml;
mod other_plugin;
mod release;
mod rig;
mod sysfs;

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

pub use amd::AmdModel;
pub use daemon::{Daemon, Process};
pub use devplug_device_plugin::proto;
pub use gpu_check::{Findings, check_gpus};
pub use gpus::Gpus;
pub use kubelet::Kubelet;
pub use nix::sys::signal::Signal;
pub use nvml::{FakeNvml, MigDevice};
pub use other_plugin::OtherPlugin;
pub use release::Release;
pub use rig::{Outcome, Rig};
pub use sysfs::{SysfsTree, Usb};

/// The limit for every wait. Only a failing test waits this long. A slow lab raises it with
/// `TEST_TIMEOUT`, in seconds.
static TIMEOUT: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("TEST_TIMEOUT").map_or(90, |text| text.parse().unwrap()))
});

/// Polls until `probe` returns `Ok`. On a timeout, the panic's message shows the last error.
#[track_caller]
pub fn eventually<T, E: fmt::Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        let began = Instant::now();
        match probe() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > *TIMEOUT => {
                panic!("gave up waiting for {what}; last saw {last:?}")
            }
            Err(_) => {
                // A probe that starts a program must not take a whole core from what it waits for.
                let pause =
                    (start.elapsed() / 10).min(Duration::from_millis(200)).max(began.elapsed());
                thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_secs(1)));
            }
        }
    }
}

/// Polls until `probe` returns `expected`.
#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + fmt::Debug, U: fmt::Debug>(
    expected: U,
    mut probe: impl FnMut() -> T,
) {
    eventually(&format!("{expected:?}"), || {
        let seen = probe();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}

/// Runs `work` while `background` repeats on each of `threads` threads.
pub fn beside(threads: usize, background: impl Fn() + Sync, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&done);
        for _ in 0..threads {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    background()
                }
            });
        }
        work();
    });
}

/// Returns a `[[resource]]` table that ends with `rest`.
pub fn entry(name: &str, backend: &str, rest: &str) -> String {
    format!("[[resource]]\nname = \"{name}\"\nbackend = \"{backend}\"\n{rest}\n")
}

/// Writes a file atomically, so that a running daemon never reads half of it. Missing directories
/// are created.
pub fn put(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    fs::write(&file, contents).unwrap();
    file.persist(path).unwrap();
}

/// Writes an executable file. Another process copies it into place, because a file cannot be run
/// while a process that this one has just forked still has it open.
pub fn put_program(path: &Path, contents: &[u8]) {
    let draft = path.with_added_extension("draft");
    put(&draft, contents);
    let install = std::process::Command::new("install").args([&draft, path]).status();
    assert!(install.unwrap().success());
    fs::remove_file(draft).unwrap();
}
