//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use devplug_kubelet::{Instance, Layout};

use devplug_sdk::Setup;
use devplug_worker::Launch;

use crate::config::{BackendConfig, Source};
use crate::import::nvidia::Environment;
use crate::import::sriov::Settings;
use crate::sriovdp;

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
    Run(Serving),
    /// Validate the config; touches no hardware
    Check(Output),
    /// Scan once and show what would be offered; needs no kubelet
    Devices(Output),
    /// Check a vendor's backend against this machine's devices
    Verify(Verify),
    /// Ask the running daemon whether it is live, or ready
    Probe {
        /// `live`: it answers. `ready`: it serves, or stands by for a newer daemon
        what: Probe,
        /// How long to wait for that
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
        timeout: Duration,
    },
    /// Copy an image's libraries to a volume; the chart's init containers run this
    CopyLibraries {
        /// Where they go
        dir: PathBuf,
        /// Where they are
        #[arg(long, value_name = "DIR", default_value = "/opt/devplugd")]
        from: PathBuf,
    },
    /// Print the TOML for another plugin's config
    #[command(subcommand)]
    Import(Import),
    /// Serve the kubelet with the SR-IOV network device plugin's flags and config file
    Sriovdp {
        /// That plugin's config, whose changes are followed
        #[arg(long, value_name = "FILE", default_value = "/etc/pcidp/config.json")]
        config_file: PathBuf,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        serving: Serving,
    },
    /// Run one backend for the daemon that started this process
    #[command(hide = true)]
    Worker { backend: String, library: Option<PathBuf> },
}

#[derive(Debug, Args)]
pub struct Verify {
    /// The shared library. If the config names it, its settings there apply
    pub library: PathBuf,
    /// How often to scan, over three processes in turn
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    pub scans: u32,
    /// A scan that takes longer is reported
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1s")]
    pub slow: Duration,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Probe {
    Live,
    Ready,
}

#[derive(Debug, Subcommand)]
pub enum Import {
    /// The SR-IOV network device plugin's config.json
    Sriov {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        settings: Settings,
    },
    /// The YAML or JSON config of NVIDIA's device plugin
    Nvidia {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        environment: Environment,
    },
}

#[derive(Debug, Args)]
pub struct Input {
    /// The config, or a ConfigMap that holds it; - for standard input
    pub file: PathBuf,
    /// Which of a ConfigMap's configs to take
    #[arg(long)]
    pub key: Option<String>,
}

#[derive(Debug, Args)]
pub struct Serving {
    /// Keeps a pod's rank in handovers across its restarts [default: found from the mounts]
    #[arg(long, env = "DEVPLUGD_POD_UID", value_name = "UID")]
    pub pod_uid: Option<String>,
}

#[derive(Debug, Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Clone, Args)]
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
    /// Whether the user named it.
    #[arg(skip)]
    pub is_config_named: bool,
    /// Set if the config is the SR-IOV network device plugin's.
    #[arg(skip)]
    pub sriovdp: Option<Settings>,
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
    /// Where the daemon's control socket is
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_RUN_DIR",
        value_name = "DIR",
        default_value = "/run/devplugd"
    )]
    pub run_dir: PathBuf,
    /// Where the container runtime reads CDI specs
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_CDI_DIR",
        value_name = "DIR",
        default_value = "/var/run/cdi"
    )]
    pub cdi_dir: PathBuf,
    /// What stands for the host's / in the paths of files for other programs, such as Multus
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_FILES_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub files_root: PathBuf,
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
    /// Where the host's / is mounted, for backends to find their drivers
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub host_root: PathBuf,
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
        let mut command = without_empty_variables(Self::command());
        let names = command.get_subcommands().map(clap::Command::get_name).chain(["help"]);
        let args = sriovdp::adapt(std::env::args_os().collect(), &Vec::from_iter(names));
        let is_sriovdp = args.get(1).is_some_and(|first| first == sriovdp::COMMAND);
        if is_sriovdp {
            // It must not take over from another devplugd on the node.
            command = command.mut_arg("instance", |arg| arg.default_value(sriovdp::COMMAND));
        }
        let matches = command.get_matches_from(args);
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let is_default = |id: &str| matches.value_source(id) == Some(ValueSource::DefaultValue);
        cli.common.is_config_named = !is_default("config");
        if let Command::Sriovdp { config_file, settings, .. } = &cli.command {
            (cli.common.config, cli.common.sriovdp) = (config_file.clone(), Some(settings.clone()));
            // The operator mounts nothing else that lasts, or that can be written.
            let Common { plugin_dir, state_dir, run_dir, .. } = &mut cli.common;
            for (id, dir) in [("state_dir", state_dir), ("run_dir", run_dir)] {
                if is_default(id) {
                    *dir = plugin_dir.join("devplugd");
                }
            }
        }
        cli
    }
}

fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty =
        |name: &std::ffi::OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
    let unset =
        |arg: clap::Arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg };
    command.mut_args(unset).mut_subcommands(without_empty_variables)
}

impl Common {
    pub fn source(&self) -> Source {
        Source { path: self.config.clone(), sriovdp: self.sriovdp.clone() }
    }

    pub fn layout(&self) -> Layout {
        Layout {
            instance: self.instance.clone(),
            plugin_dir: self.plugin_dir.clone(),
            kubelet_root: self.kubelet_root.clone(),
            cdi_dir: self.cdi_dir.clone(),
            files_root: self.files_root.clone(),
        }
    }

    /// A file of this instance's saved state.
    pub fn state_file(&self, name: &str) -> PathBuf {
        self.state_dir.join(format!("{}/{name}.json", self.instance))
    }

    /// How to start `backend`'s worker, which logs as we do.
    pub fn launch(&self, backend: &BackendConfig) -> Launch {
        let flag =
            |name: &str, value: &dyn std::fmt::Debug| format!("--{name}={value:?}").to_lowercase();
        let logging = [flag("log-format", &self.log_format), flag("log-level", &self.log_level)];
        let words = ["worker".to_owned(), backend.name.clone()].into_iter();
        let words = words.chain(backend.library.as_ref().map(ToString::to_string)).chain(logging);
        Launch {
            backend: backend.name.clone(),
            args: words.map(OsString::from).collect(),
            setup: Setup {
                options: backend.options.clone(),
                sysfs_root: self.sysfs_root.clone(),
                dev_root: self.dev_root.clone(),
                host_root: self.host_root.clone(),
                timeout: backend.timeout,
            },
        }
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok();
    duration
        .filter(|d| !d.is_zero() && d.as_secs() <= 3600)
        .ok_or("write it like 500ms or 5s, up to 1h")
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
