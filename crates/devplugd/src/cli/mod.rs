//! The command line.

mod common;

use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::control::MAX_REASON;
use crate::import::nvidia::Environment;
use crate::import::sriov::Settings;
use crate::sriovdp;
pub use common::{Common, LogFormat, LogLevel};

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
    /// Show the running daemon's backends, resources, devices and config
    Status {
        /// List every healthy, free device too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say why a device is where it is, or why a resource or a DRA claim has what it has
    Explain(Explain),
    /// Show the devices by NUMA node and PCIe root, and the links between GPUs
    Topology(Look),
    /// Check the node for what devplugd needs, and give the fix for each finding
    Doctor(Output),
    /// Take a device and its parts out of service; running pods keep it
    Cordon {
        #[command(flatten)]
        what: Cordoning,
        /// Why, for whoever finds it cordoned
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: String,
    },
    /// Put a device back in service, and clear its recorded faults
    Uncordon(Cordoning),
    /// Print the running daemon's Prometheus metrics
    Metrics,
    /// Print the config's JSON Schema; with --config, its libraries' keys too
    Schema {
        /// Print a reference for people instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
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
pub struct Explain {
    /// A resource's name, a claim's NAMESPACE/NAME, or a device's ID, PCI address or node
    #[arg(value_name = "DEVICE|RESOURCE", value_parser = name)]
    pub name: String,
    /// Say why the device is or is not in this resource
    #[arg(value_parser = name)]
    pub resource: Option<String>,
    #[command(flatten)]
    pub look: Look,
}

#[derive(Debug, Args)]
pub struct Look {
    /// Go by the config file and a fresh scan, even if a daemon runs
    #[arg(long)]
    pub scan: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct Cordoning {
    /// Its ID, PCI address or node
    #[arg(value_parser = name)]
    pub device: String,
    /// Its backend, if several have such a device
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub backend: Option<String>,
    #[command(flatten)]
    pub output: Output,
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

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok();
    duration
        .filter(|d| !d.is_zero() && d.as_secs() <= 3600)
        .ok_or("write it like 500ms or 5s, up to 1h")
}

fn name(text: &str) -> Result<String, String> {
    limited(text, 4096)
}

fn reason(text: &str) -> Result<String, String> {
    limited(text, MAX_REASON)
}

fn limited(text: &str, max: usize) -> Result<String, String> {
    let fits = (1..=max).contains(&text.trim().chars().count());
    fits.then(|| text.trim().to_owned()).ok_or_else(|| format!("give 1 to {max} characters"))
}
