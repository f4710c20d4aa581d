//! The command line.

use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use devplug_kubelet::{Instance, Layout};

/// A Kubernetes device plugin for GPUs, SR-IOV NICs and any device node
#[derive(Debug, Parser)]
#[command(name = "devplugd", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Serve the kubelet
    Run {
        /// Keeps a pod's rank in handovers across its restarts [default: found from the mounts]
        #[arg(long, env = "DEVPLUGD_POD_UID", value_name = "UID")]
        pod_uid: Option<String>,
    },
    /// Validate the config; touches no hardware
    Check(Output),
    /// Scan once and show what would be offered; needs no kubelet
    Devices(Output),
    /// Run one backend for the daemon that started this process
    #[command(hide = true)]
    Worker { backend: String },
}

#[derive(Debug, Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The config file
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_CONFIG",
        value_name = "FILE",
        default_value = "/etc/devplugd/config.toml"
    )]
    pub config: PathBuf,
    /// Tells daemons on one node apart; scopes state, sockets and CDI files
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_INSTANCE",
        value_name = "NAME",
        default_value = "default"
    )]
    pub instance: Instance,
    /// The kubelet's plugin directory, at the path that it has on the host
    #[arg(long, global = true, env = "DEVPLUGD_PLUGIN_DIR", value_name = "DIR", value_parser = plugin_dir, default_value = "/var/lib/kubelet/device-plugins")]
    pub plugin_dir: PathBuf,
    /// The directory that holds the kubelet's pod-resources
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_KUBELET_ROOT",
        value_name = "DIR",
        default_value = "/var/lib/kubelet"
    )]
    pub kubelet_root: PathBuf,
    /// Where state is kept across restarts
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_STATE_DIR",
        value_name = "DIR",
        default_value = "/var/lib/devplugd"
    )]
    pub state_dir: PathBuf,
    /// Where the container runtime reads CDI specs
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_CDI_DIR",
        value_name = "DIR",
        default_value = "/var/run/cdi"
    )]
    pub cdi_dir: PathBuf,
    /// Where the host's /sys is mounted
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_SYSFS_ROOT",
        value_name = "DIR",
        default_value = "/sys"
    )]
    pub sysfs_root: PathBuf,
    /// Where the host's /dev is mounted
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_DEV_ROOT",
        value_name = "DIR",
        default_value = "/dev"
    )]
    pub dev_root: PathBuf,
    /// The form of the log, which goes to standard error
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,
    /// The least level that is logged
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_LOG_LEVEL",
        value_name = "LEVEL",
        ignore_case = true,
        default_value = "info"
    )]
    pub log_level: LogLevel,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

impl Cli {
    /// Parses the command line, or exits. An empty variable, as templates leave one, counts as unset.
    pub fn read() -> Self {
        let is_empty =
            |name: &std::ffi::OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
        let unset =
            |arg: clap::Arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg };
        let command =
            Self::command().mut_args(unset).mut_subcommands(|command| command.mut_args(unset));
        Self::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
    }
}

impl Common {
    pub fn layout(&self) -> Layout {
        Layout {
            instance: self.instance.clone(),
            plugin_dir: self.plugin_dir.clone(),
            kubelet_root: self.kubelet_root.clone(),
            cdi_dir: self.cdi_dir.clone(),
        }
    }

    /// A file of this instance's saved state.
    pub fn state_file(&self, name: &str) -> PathBuf {
        self.state_dir.join(format!("{}/{name}.json", self.instance))
    }

    /// The arguments of `backend`'s worker, which logs as we do.
    pub fn worker_args(&self, backend: &str) -> Vec<std::ffi::OsString> {
        let flag =
            |name: &str, value: &dyn std::fmt::Debug| format!("--{name}={value:?}").to_lowercase();
        let logging = [flag("log-format", &self.log_format), flag("log-level", &self.log_level)];
        ["worker".into(), backend.into()].into_iter().chain(logging.map(Into::into)).collect()
    }
}

/// Absolute, because replies name links in it.
fn plugin_dir(text: &str) -> Result<PathBuf, String> {
    let path: PathBuf =
        std::path::absolute(text).map_err(|error| error.to_string())?.components().collect();
    if path.as_os_str().len() > Layout::MAX_PLUGIN_DIR_LEN {
        let limit = Layout::MAX_PLUGIN_DIR_LEN;
        return Err(format!(
            "its full path may have {limit} bytes at most, to leave room for a socket's name"
        ));
    }
    Ok(path)
}
