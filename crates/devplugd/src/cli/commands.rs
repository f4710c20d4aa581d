//! These types define the commands and their arguments. Their doc comments are the text of
//! `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};
use devplug_boot_service::Pod;
use devplug_daemon::RunSettings;
use devplug_daemon::control::MAX_REASON;
use devplug_import::{Importer, generic, nvidia, parse_domain, sriov};

use super::common::{Common, config_file};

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
    /// Run the daemon, which serves the kubelet
    Run(DaemonArgs),
    /// Look at the node, and print a commented config to start from
    Init {
        /// The domain of the resource names
        #[arg(long, value_name = "DOMAIN", value_parser = parse_domain, default_value = "example.com")]
        domain: String,
    },
    /// Validate the config, and warn of paths in it that would select nothing on this node
    Check(Output),
    /// Scan once and show which devices would be offered, or how that differs from now
    Devices(DevicesArgs),
    /// Show the running daemon's backends, resources, devices and config
    Status {
        /// List every device, however many are healthy and free
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Say why a device, a resource or a DRA claim is in its present state
    Explain(ExplainArgs),
    /// Show the devices by NUMA node and PCIe root, and the links between GPUs
    Topology(ReportArgs),
    /// Scan once and print the node's labels, one key=value on each line
    Labels(Output),
    /// Check that the node has what devplugd needs, and say how to fix each problem
    Doctor(Output),
    /// Take a device and its parts out of service; running pods keep them
    Cordon {
        #[command(flatten)]
        args: CordonArgs,
        /// The reason, which is shown to whoever finds the device cordoned
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: String,
    },
    /// Put a device back in service, and clear its faults
    Uncordon(CordonArgs),
    /// Print the running daemon's Prometheus metrics
    Metrics,
    /// Print the config's JSON Schema; with --config, add the keys of its libraries
    Schema {
        /// Print the config reference as Markdown instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Check a vendor's backend against this machine's devices
    Verify(VerifyArgs),
    /// Ask the newest daemon whether it is live or ready
    Probe {
        /// `live`: the daemon answers. `ready`: it is the leader, or a standby for a newer daemon
        what: Probe,
        /// How long to wait for a yes
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
        timeout: Duration,
    },
    /// Copy vendors' libraries to a volume; the chart's init containers run this
    CopyLibraries {
        /// The directory to copy the libraries to
        dir: PathBuf,
        /// The directory that contains the libraries
        #[arg(long, value_name = "DIR", default_value = "/opt/devplugd")]
        from: PathBuf,
    },
    /// Remove this instance's files from the node, once its daemon and its pods have gone
    Clean(CleanArgs),
    /// Convert another device plugin's config, and print it as TOML
    #[command(subcommand)]
    Import(Import),
    /// Run the daemon with the SR-IOV network device plugin's flags and config file
    Sriovdp {
        /// The SR-IOV plugin's config file, which is watched for changes
        #[arg(long, value_name = "FILE", value_parser = config_file(), default_value = "/etc/pcidp/config.json")]
        config_file: PathBuf,
        #[command(flatten)]
        flags: SriovFlags,
        #[command(flatten)]
        daemon_args: DaemonArgs,
    },
    /// Run the MPS control daemons of the NVIDIA GPUs that the config shares through MPS
    #[cfg(feature = "nvidia")]
    Mps {
        /// The backend's `mps_root`
        #[arg(long, value_name = "DIR", default_value = devplug_mps::DEFAULT_ROOT)]
        root: PathBuf,
        /// How often to check each control daemon
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5s")]
        interval: Duration,
    },
}

impl Command {
    /// Returns whether the command runs until it is stopped.
    pub fn is_service(&self) -> bool {
        match self {
            Self::Run(_) | Self::Sriovdp { .. } => true,
            #[cfg(feature = "nvidia")]
            Self::Mps { .. } => true,
            _ => false,
        }
    }
}

#[derive(Debug, Args)]
pub struct DevicesArgs {
    /// Compare with what the kubelet has now, and exit 1 if a device would be lost
    #[arg(long, conflicts_with_all = ["backend", "matches"])]
    pub diff: bool,
    /// Show only this backend's devices; may be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub backend: Vec<String>,
    /// Show or compare only this resource, which may be a glob; may be repeated
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub resource: Vec<String>,
    /// Show only devices that fit this `match`, such as vendor=8086; may be repeated
    #[arg(long = "match", value_name = "ATTRIBUTE=VALUE", value_parser = name)]
    pub matches: Vec<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// A resource's name, a claim's NAMESPACE/NAME, or a device's ID, PCI address, device file or
    /// ATTRIBUTE=VALUE
    #[arg(value_name = "DEVICE|RESOURCE", value_parser = name)]
    pub name: String,
    /// Say why the device is or is not in this resource
    #[arg(value_parser = name)]
    pub resource: Option<String>,
    #[command(flatten)]
    pub report_args: ReportArgs,
}

#[derive(Debug, Args)]
pub struct ReportArgs {
    /// Use the config file and a fresh scan, even if a daemon is running
    #[arg(long)]
    pub scan: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct CordonArgs {
    /// The device's ID, PCI address or device file, or an attribute that picks it, such as index=3
    #[arg(value_parser = name)]
    pub device: String,
    /// The device's backend, if several backends have such a device
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub backend: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Debug, Args)]
pub struct CleanArgs {
    /// Keep trying until the node is clean, and answer probes until SIGTERM
    #[arg(long)]
    pub wait: bool,
    /// Clean even if pods hold the instance's devices, or the kubelet cannot tell
    #[arg(long)]
    pub force: bool,
    /// Also remove the instance's label files from this directory of Node Feature Discovery
    #[arg(long, value_name = "DIR")]
    pub nfd_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct VerifyArgs {
    /// The backend's shared library. If the config names it, the settings there apply
    pub library: PathBuf,
    /// How many times to scan; the scans are spread over three processes
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u32).range(2..=100_000))]
    pub scans: u32,
    /// A scan that takes longer than this is an error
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
    /// Convert the config.json of the SR-IOV network device plugin
    Sriov {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        flags: SriovFlags,
    },
    /// Convert the YAML or JSON config of NVIDIA's device plugin
    Nvidia {
        #[command(flatten)]
        input: Input,
        /// An environment variable of that plugin, such as MIG_STRATEGY=single; it overrides the
        /// file
        #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
        env: Vec<(String, String)>,
    },
    /// Convert the config file or the DaemonSet of generic-device-plugin
    Generic {
        #[command(flatten)]
        input: Input,
        /// The domain of the resource names, such as squat.ai or devic.es; it overrides the file
        #[arg(long, value_name = "DOMAIN", value_parser = parse_domain)]
        domain: Option<String>,
    },
    /// Convert the config.json of the RDMA shared device plugin
    Rdma {
        #[command(flatten)]
        input: Input,
    },
}

#[derive(Debug, Args)]
pub struct SriovFlags {
    /// The domain of the resource name, for pools that do not name one; it overrides the file
    /// [default: intel.com]
    #[arg(long, value_name = "DOMAIN", value_parser = parse_domain)]
    resource_prefix: Option<String>,
    /// Grant device files to containers through CDI; it overrides the file [default: false]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", value_parser = BoolishValueParser::new(), action = ArgAction::Set)]
    use_cdi: Option<bool>,
    /// Health checks to turn off for all pools, such as `link`
    #[arg(long, env = "DEVPLUGD_IGNORE", value_name = "CHECK", value_delimiter = ',')]
    ignore: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Input {
    /// The config file, or manifests, Helm values or a release with it; - reads standard input
    pub file: PathBuf,
    /// Which config to take if the file has several: its key, or the name of its object
    #[arg(long)]
    pub key: Option<String>,
}

#[derive(Debug, Args)]
pub struct DaemonArgs {
    /// The UID of the daemon's pod, which keeps its rank in the election across restarts [default:
    /// found from the mounts]
    #[arg(long, env = "DEVPLUGD_POD_UID", value_name = "UID")]
    pod_uid: Option<String>,
    /// Make a registration fail on purpose, so that a kubelet up to 1.36 has no gap in a handover or
    /// a swap
    #[arg(long, env = "DEVPLUGD_BRIDGE", value_name = "BOOL", value_parser = BoolishValueParser::new(), action = ArgAction::Set, default_value = "true")]
    bridge: bool,
    /// After a boot, let a pod whose device is late wait for it, instead of failing
    #[arg(long, env = "DEVPLUGD_AWAIT_DEVICES", value_name = "BOOL", value_parser = BoolishValueParser::new(), action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    await_devices: bool,
    /// Install the boot service for the pod that this JSON describes; the chart sets this
    #[arg(long, env = "DEVPLUGD_BOOT_SERVICE", value_name = "JSON", requires = "pod_uid")]
    boot_service: Option<Pod>,
    /// Run as the boot service, which removes itself once its pod has been gone for this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    until_pod: Option<Duration>,
}

#[derive(Debug, Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl DaemonArgs {
    pub fn settings(&self) -> RunSettings {
        RunSettings {
            pod_uid: self.pod_uid.clone(),
            has_bridge: self.bridge,
            awaits_devices: self.await_devices,
            installs_boot_service: self.boot_service.clone().filter(|_| self.until_pod.is_none()),
            until_pod: self.until_pod,
        }
    }
}

impl Import {
    pub fn input_and_importer(&self) -> (&Input, Importer) {
        match self {
            Self::Sriov { input, flags } => (input, flags.importer(false)),
            Self::Nvidia { input, env } => {
                (input, Importer::Nvidia(nvidia::Environment(env.clone())))
            }
            Self::Generic { input, domain } => {
                (input, Importer::Generic(generic::Flags { domain: domain.clone() }))
            }
            Self::Rdma { input } => (input, Importer::Rdma),
        }
    }
}

impl SriovFlags {
    pub(super) fn importer(&self, skips_bad_pools: bool) -> Importer {
        let (resource_prefix, ignore) = (self.resource_prefix.clone(), self.ignore.clone());
        Importer::Sriov(sriov::Flags {
            resource_prefix,
            use_cdi: self.use_cdi,
            ignore,
            skips_bad_pools,
        })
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
