//! This module gives each test a temporary directory that stands in for a node's file system.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::dra::Relay;
use crate::{Daemon, FakeNvml, Kubelet, SysfsTree, put};

/// A temporary directory with all that the daemon reads and writes.
#[derive(Debug)]
pub struct Rig {
    binary: PathBuf,
    dir: TempDir,
    /// The flags that point into the directory, each with its relative path.
    flags: Vec<(&'static str, &'static str)>,
    /// Further environment variables of every command.
    pub env: Vec<(&'static str, std::ffi::OsString)>,
    /// The made-up hardware.
    pub tree: SysfsTree,
}

/// The result of a command that has exited.
#[derive(Debug)]
pub struct Outcome {
    /// The command's exit status.
    pub status: i32,
    /// The command's standard output.
    pub stdout: String,
    /// The command's standard error.
    pub stderr: String,
}

impl Rig {
    /// The node's name. The lab's node has the same name.
    pub const NODE: &str = "127.0.0.1";

    /// Creates a rig with no hardware yet, for the `devplugd` at `binary`.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        // $TMPDIR is not used, because it may be too long for a socket's path.
        Self::within("/tmp", binary)
    }

    /// Creates a rig as [`new`](Self::new) does, under the directory `parent`.
    pub fn within(parent: &str, binary: impl Into<PathBuf>) -> Self {
        let dir = tempfile::Builder::new().prefix("devplugd-").tempdir_in(parent).unwrap();
        let flags = vec![
            ("config", "config.toml"),
            ("state-dir", "state"),
            ("run-dir", "run"),
            ("plugin-dir", "kubelet/device-plugins"),
            ("kubelet-root", "kubelet"),
            ("cdi-dir", "cdi"),
            ("container-log-dir", "log/containers"),
            ("files-root", "host"),
            ("sysfs-root", "sys"),
            ("dev-root", "dev"),
            ("kubeconfig", "kubeconfig"),
        ];
        Self {
            binary: binary.into(),
            tree: SysfsTree::new(dir.path()),
            dir,
            flags,
            env: Vec::new(),
        }
    }

    /// Leaves these flags at their defaults, so that the daemon uses the machine's real paths.
    #[must_use]
    pub fn with_real(mut self, flags: &[&str]) -> Self {
        self.flags.retain(|(flag, _)| !flags.contains(flag));
        self
    }

    /// Makes the rig's directory `driver` the host's root, as `--host-root` does.
    #[must_use]
    pub fn with_driver_as_host_root(mut self) -> Self {
        self.flags.push(("host-root", "driver"));
        self
    }

    /// Returns the absolute form of a path within the rig's directory.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Writes the config, replacing each `$RIG` with the directory's path.
    pub fn config(&self, text: &str) -> &Self {
        self.other_config("config.toml", text);
        self
    }

    /// Writes a config under another name. Returns the flag that names it.
    pub fn other_config(&self, name: &str, text: &str) -> String {
        put(&self.path(name), text.replace("$RIG", self.dir.path().to_str().unwrap()));
        format!("--config={}", self.path(name).display())
    }

    /// Creates a fake NVML for `driver_root = "$RIG/driver"`.
    pub fn nvml(&self, cards: u32) -> FakeNvml {
        FakeNvml::new(&self.path("driver"), cards)
    }

    /// Starts a stand-in kubelet.
    pub fn kubelet(&self) -> Kubelet {
        let mut kubelet = Kubelet::new(&self.path("kubelet"));
        kubelet.start();
        kubelet
    }

    /// Starts a relay to the API server on this port, and points the daemon's kubeconfig at it.
    pub fn relay(&self, port: u16) -> Relay {
        let relay = Relay::to(port);
        put(&self.path("kubeconfig"), relay.kubeconfig());
        relay
    }

    /// Returns a `devplugd` command with the rig's paths in environment variables, which flags in
    /// `args` override.
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(&self.binary, args)
    }

    /// Returns a command as [`command`](Self::command) does, for the build at `binary`.
    pub fn command_of(&self, binary: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(binary);
        self.preload_faults(&mut command);
        for (flag, path) in &self.flags {
            let prefix = if *flag == "kubeconfig" { "" } else { "DEVPLUGD_" };
            command
                .env(prefix.to_owned() + &flag.to_uppercase().replace('-', "_"), self.path(path));
        }
        command.env("NODE_NAME", Self::NODE).envs(self.env.clone()).args(args);
        command
    }

    /// Runs a `devplugd` command until it exits.
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.run_of(&self.binary, args)
    }

    /// Runs a command of the build at `binary` until it exits.
    pub fn run_of(&self, binary: &Path, args: &[&str]) -> Outcome {
        let output = self.command_of(binary, args).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Returns the output of `devplugd devices --json`, which must succeed.
    pub fn devices(&self) -> serde_json::Value {
        self.json(&["devices"])
    }

    /// Runs a command with `--json`, which must succeed, and parses its output.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> serde_json::Value {
        let outcome = self.run(&[args, &["--json"]].concat());
        assert_eq!(outcome.status, 0, "{outcome:?}");
        serde_json::from_str(&outcome.stdout).unwrap()
    }

    /// Starts the daemon with a debug log in JSON.
    pub fn daemon(&self) -> Daemon {
        self.daemon_with(&[])
    }

    /// Starts the daemon as [`daemon`](Self::daemon) does, with more arguments.
    pub fn daemon_with(&self, args: &[&str]) -> Daemon {
        self.daemon_of(&self.binary, args)
    }

    /// Starts the build at `binary` as [`daemon_with`](Self::daemon_with) does.
    pub fn daemon_of(&self, binary: &Path, args: &[&str]) -> Daemon {
        let args = [&["run", "--log-format=json", "--log-level=debug"], args].concat();
        Daemon::start(self.command_of(binary, &args))
    }
}
