//! This module defines the flags that all commands take. Their doc comments are the text of
//! `--help`.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use clap::Args;
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use devplug_daemon::{ConfigSource, Settings};
use devplug_import::Importer;
use devplug_inventory::label;
use devplug_logging::{LogFormat, LogLevel, LogSettings};
use devplug_node::{Instance, Layout};
use devplug_sdk::Labels;
use strum::VariantNames;

use crate::features::FEATURES;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The config file, or a directory of them; - reads standard input
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_CONFIG",
        value_name = "FILE",
        value_parser = config_file(),
        default_value = "/etc/devplugd/config.toml"
    )]
    pub config: PathBuf,
    /// The name of this instance. Each instance has its own election, sockets, saved state and CDI
    /// specs
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_INSTANCE",
        value_name = "NAME",
        default_value = "default"
    )]
    pub instance: Instance,
    /// This node's name in the cluster, which DRA and `[cluster]` need
    #[arg(long, global = true, env = "NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// The labels that the config's `node_selector` keys go by, in place of this node's own
    #[arg(long, global = true, env = "DEVPLUGD_NODE_LABELS", value_name = "KEY=VALUE,...", value_parser = labels)]
    pub node_labels: Option<Labels>,
    /// The chart's group of nodes that the daemon runs for; a node must be in one group only
    #[arg(long, global = true, env = "DEVPLUGD_GROUP", value_name = "NAME", value_parser = group)]
    pub group: Option<String>,
    /// The kubelet's plugin directory, at the path that it has on the host
    #[arg(long, global = true, env = "DEVPLUGD_PLUGIN_DIR", value_name = "DIR", value_parser = plugin_dir, default_value = "/var/lib/kubelet/device-plugins")]
    pub plugin_dir: PathBuf,
    /// The directory that contains the kubelet's pod-resources and plugins_registry
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_KUBELET_ROOT",
        value_name = "DIR",
        default_value = "/var/lib/kubelet"
    )]
    pub kubelet_root: PathBuf,
    /// Where the daemon keeps its saved state, such as faults and cordons
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_STATE_DIR",
        value_name = "DIR",
        default_value = "/var/lib/devplugd"
    )]
    pub state_dir: PathBuf,
    /// Where the daemon puts its control socket, through which the other commands reach it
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
    /// Where the kubelet links to the containers' logs; the links tell when a container started
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_CONTAINER_LOG_DIR",
        value_name = "DIR",
        default_value = "/var/log/containers"
    )]
    pub container_log_dir: PathBuf,
    /// The directory that stands for the host's / when writing files for other programs, such as
    /// Multus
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
    /// Where the host's / is mounted; backends look for their drivers there
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub host_root: PathBuf,
    /// The format of the log, which goes to standard error
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_LOG_FORMAT",
        value_name = "FORMAT",
        value_parser = one_of::<LogFormat>(),
        default_value = "text"
    )]
    pub log_format: LogFormat,
    /// The least severe level that is logged
    #[arg(
        long,
        global = true,
        env = "DEVPLUGD_LOG_LEVEL",
        value_name = "LEVEL",
        ignore_case = true,
        value_parser = one_of::<LogLevel>(),
        default_value = "info"
    )]
    pub log_level: LogLevel,
}

impl Common {
    pub(super) fn into_settings(
        self,
        is_config_named: bool,
        importer: Option<Importer>,
    ) -> Settings {
        let layout = Layout {
            instance: self.instance,
            plugin_dir: self.plugin_dir,
            kubelet_root: self.kubelet_root,
            state_dir: self.state_dir,
            cdi_dir: self.cdi_dir,
            files_root: self.files_root,
            dev_root: self.dev_root,
            container_log_dir: self.container_log_dir,
        };
        Settings {
            config: ConfigSource {
                path: self.config,
                is_named: is_config_named,
                importer,
                features: FEATURES,
            },
            node_name: self.node_name,
            node_labels: self.node_labels,
            group: self.group,
            layout: Arc::new(layout),
            run_dir: self.run_dir,
            sysfs_root: self.sysfs_root,
            host_root: self.host_root,
            log: LogSettings { format: self.log_format, level: self.log_level },
        }
    }
}

/// Parses the name of a config file, where `-` is standard input.
pub(super) fn config_file() -> impl TypedValueParser<Value = PathBuf> {
    let resolve =
        |path: PathBuf| if path.as_os_str() == "-" { devplug_config::STDIN.into() } else { path };
    PathBufValueParser::new().map(resolve)
}

fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}

/// Parses labels as `kubectl get nodes --show-labels` prints them.
fn labels(text: &str) -> Result<Labels, String> {
    let parse = |pair: &str| match pair.split_once('=') {
        Some((key, value)) if label::is_key(key) && label::is_value(value) => {
            Ok((key.to_owned(), value.to_owned()))
        }
        _ => Err(format!("{pair:?} is no label; write it like example.com/pool=dev")),
    };
    text.split(',').map(str::trim).filter(|pair| !pair.is_empty()).map(parse).collect()
}

fn group(text: &str) -> Result<String, &'static str> {
    let rule = "use up to 63 letters and digits, with `-` between them";
    label::is_value(text).then(|| text.to_owned()).ok_or(rule)
}

/// Parses `--plugin-dir` into an absolute path, because replies to the kubelet name symbolic links
/// in that directory.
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
