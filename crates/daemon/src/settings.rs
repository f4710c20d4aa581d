//! The settings are what stays fixed for the life of the process. All else is in the config.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devplug_boot_service::Pod;
use devplug_config::{BackendConfig, Config, Diagnostic, Features};
use devplug_import::Importer;
use devplug_logging::LogSettings;
use devplug_node::Layout;
use devplug_sdk::{Labels, Setup};
use devplug_status::ConfigView;
use devplug_worker::Launch;

/// The settings of the daemon, and of the commands that look at the same node.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Where the config comes from.
    pub config: ConfigSource,
    /// This node's name in the cluster.
    pub node_name: Option<String>,
    /// The labels that the user gave in place of the node's own, for the config's selectors.
    pub node_labels: Option<Labels>,
    /// The chart's group of nodes that the daemon runs for.
    pub group: Option<String>,
    /// The paths that the kubelet and the container runtime use, and that of the saved state.
    pub layout: Arc<Layout>,
    /// The directory of the control socket.
    pub run_dir: PathBuf,
    /// Where the host's `/sys` is mounted.
    pub sysfs_root: PathBuf,
    /// Where the host's `/` is mounted.
    pub host_root: PathBuf,
    /// The format and the level of the log.
    pub log: LogSettings,
}

/// The settings that only the daemon has.
#[derive(Debug, Clone)]
pub struct RunSettings {
    /// The UID of the daemon's pod, in place of the one that the mounts show.
    pub pod_uid: Option<String>,
    /// Whether the daemon may make a registration fail on purpose, as a bridge needs up to
    /// Kubernetes 1.36.
    pub has_bridge: bool,
    /// Whether a pod whose device is late after a boot waits for it, instead of failing.
    pub awaits_devices: bool,
    /// The daemon's pod, if the daemon is to install the boot service.
    pub installs_boot_service: Option<Pod>,
    /// This is set if the daemon is the boot service. It is how long the daemon waits for a new pod
    /// once its own has gone.
    pub until_pod: Option<Duration>,
}

/// A config file, and how to read it.
#[derive(Debug, Clone)]
pub struct ConfigSource {
    /// The path of the file or the directory, or [`devplug_config::STDIN`].
    pub path: PathBuf,
    /// Whether the user named the file. Otherwise the path is the default, and may not exist.
    pub is_named: bool,
    /// The converter for the file, if the file is another plugin's config.
    pub importer: Option<Importer>,
    /// The backends and front ends that this build has.
    pub features: Features,
}

impl Settings {
    /// Returns how to start the worker of `backend`, which logs as this process does.
    pub fn launch(&self, backend: &BackendConfig) -> Launch {
        let logging = [
            format!("--log-format={}", self.log.format),
            format!("--log-level={}", self.log.level),
        ];
        let words = ["worker".to_owned(), backend.name.clone()].into_iter();
        let words = words.chain(backend.library.as_ref().map(ToString::to_string)).chain(logging);
        Launch {
            backend: backend.name.clone(),
            args: words.map(OsString::from).collect(),
            setup: Setup {
                options: backend.options.clone(),
                sysfs_root: self.sysfs_root.clone(),
                dev_root: self.layout.dev_root.clone(),
                host_root: self.host_root.clone(),
                timeout: backend.timeout,
            },
        }
    }
}

impl ConfigSource {
    /// Reads and checks the file. This touches no hardware.
    pub fn load(&self) -> Result<Config, Vec<Diagnostic>> {
        self.load_with_text().0
    }

    /// Works like [`load`](Self::load), and also returns the TOML that was read.
    pub(crate) fn load_with_text(&self) -> (Result<Config, Vec<Diagnostic>>, Option<String>) {
        if let Some(importer) = &self.importer {
            return (importer.load(&self.path, None, self.features), None);
        }
        match devplug_config::read_config(&self.path) {
            Ok(text) => (self.parse(&text), Some(text)),
            Err(unreadable) => (Err(unreadable.errors), unreadable.text),
        }
    }

    /// Checks the TOML of a config that once came from this file.
    pub fn parse(&self, text: &str) -> Result<Config, Vec<Diagnostic>> {
        devplug_config::parse(text, &self.path, self.features)
    }

    /// Returns whether the config comes from standard input or a pipe. Either has been read to its
    /// end once the config is loaded, and opening a pipe again would block.
    pub(crate) fn is_stream(&self) -> bool {
        self.path.as_os_str() == devplug_config::STDIN
            || self.path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
    }

    pub(crate) fn view(&self, config: &Config) -> ConfigView {
        ConfigView::new(config, &self.path, self.importer.is_some())
    }
}
