//! This module installs vendors' libraries in a [`Rig`].

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Rig, put};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

impl Rig {
    /// Installs `contents` as the file `name`, replacing any earlier file atomically.
    pub fn install(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        // The mode must not depend on the umask, since the daemon refuses a path that others may
        // write.
        fs::set_permissions(self.path(""), PermissionsExt::from_mode(0o755)).unwrap();
        put(&self.path(name), contents);
        self.path(name)
    }

    /// Installs the crate `devplug-<package>`, which cargo builds beside the tests.
    pub fn rust_library(&self, name: &str, package: &str) -> PathBuf {
        let built =
            std::env::current_exe().unwrap().with_file_name(format!("libdevplug_{package}.so"));
        self.install(name, fs::read(built).unwrap())
    }

    /// Builds and installs a C library. `args` name its source, with paths from the checkout's
    /// root.
    pub fn compile(&self, name: &str, args: &[&str]) -> PathBuf {
        let built = self.path("compiled.so");
        let mut compiler = Command::new("cc");
        compiler.args([
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-Wpedantic",
            "-Werror",
            "-shared",
            "-fPIC",
        ]);
        compiler.current_dir(Path::new(CHECKOUT)).args(args).arg("-o").arg(&built);
        assert!(compiler.status().unwrap().success(), "{args:?}");
        self.install(name, fs::read(built).unwrap())
    }

    /// Installs `tests/kit/faulty.c`, built with the header of ABI 1.0 and with `macros`.
    pub fn faulty(&self, name: &str, macros: &[&str]) -> PathBuf {
        fs::create_dir_all(self.path("script")).unwrap();
        self.compile(
            name,
            &[&["-Itests/abi/1.0", "-pthread", "tests/kit/faulty.c"], macros].concat(),
        )
    }
}
