//! These types define the commands and their arguments. Their doc comments are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use devplug_daemon::control::MAX_REASON;
use devplug_import::{Importer, nvidia, sriov};

use super::common::Common;

/// A Kubernetes device plugin for GPUs, SR-IOV NICs and any device file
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
        flags: SriovFlags,
        #[command(flatten)]
        serving: Serving,
    },
    /// Run one backend for the daemon that started this process
    #[command(hide = true)]
    Worker { backend: String, library: Option<PathBuf> },
}

#[derive(Debug, Args)]
pub struct Explain {
    /// A resource's name, a claim's NAMESPACE/NAME, or a device's ID, PCI address or device file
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
    /// The device's ID, PCI address or device file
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
        flags: SriovFlags,
    },
    /// The YAML or JSON config of NVIDIA's device plugin
    Nvidia {
        #[command(flatten)]
        input: Input,
        /// One of its environment variables, which overrides the file, such as MIG_STRATEGY=single
        #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
        env: Vec<(String, String)>,
    },
}

#[derive(Debug, Args)]
pub struct SriovFlags {
    /// The domain of the pools that name none
    #[arg(long, value_name = "DOMAIN", default_value = "intel.com", value_parser = sriov::parse_domain)]
    resource_prefix: String,
    /// Give containers their device files through CDI
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set)]
    use_cdi: bool,
    /// Checks to turn off for all pools, such as `link`
    #[arg(long, env = "DEVPLUGD_IGNORE", value_name = "CHECK", value_delimiter = ',')]
    ignore: Vec<String>,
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

impl Import {
    pub fn input_and_importer(&self) -> (&Input, Importer) {
        match self {
            Self::Sriov { input, flags } => (input, flags.importer()),
            Self::Nvidia { input, env } => {
                (input, Importer::Nvidia(nvidia::Environment(env.clone())))
            }
        }
    }
}

impl SriovFlags {
    pub(super) fn importer(&self) -> Importer {
        let (resource_prefix, ignore) = (self.resource_prefix.clone(), self.ignore.clone());
        Importer::Sriov(sriov::Flags { resource_prefix, use_cdi: self.use_cdi, ignore })
    }
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like MIG_STRATEGY=single")?;
    Ok((name.to_owned(), value.to_owned()))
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
