//! This module reads a `[backend.NAME]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use devplug_inventory::{Entry, NodeSelector};
use devplug_sdk::{AbsolutePath, Description, Options, text};

use crate::features::{Builtin, Features};
use crate::item::{Item, SpannedKey};
use crate::problem::Problem;
use crate::{cluster, keys};

/// The settings of a backend that is turned on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackendConfig {
    /// The `NAME` in `[backend.NAME]`.
    pub name: String,
    /// The path of the shared library. A built-in backend has none.
    pub library: Option<AbsolutePath>,
    /// The backend's description of itself. A library's description is unknown until a worker has
    /// loaded the library, and until then only the keys that all backends share are read.
    pub description: Option<Description>,
    /// The reason why the library has no description, or why the config does not fit that
    /// description. The backend must not run while this is set.
    pub refusal: Option<String>,
    /// The values of the options that the backend declares.
    pub options: Options,
    /// The backend runs only while all of these paths exist.
    pub wait_for: Vec<AbsolutePath>,
    /// The nodes on which the backend runs.
    pub node_selector: NodeSelector,
    /// Whether the backend must not scan yet, because its entries depend on the node's labels and
    /// those are unknown.
    pub awaits_labels: bool,
    /// Whether the backend is asked for labels.
    pub gives_labels: bool,
    /// The longest time between scans.
    pub scan_interval: Duration,
    /// The longest time until the next scan, after a scan that found no change and only healthy
    /// devices.
    pub idle_scan_interval: Duration,
    /// The time limit of one call to the backend.
    pub timeout: Duration,
    /// The time for which the last scan's devices stay healthy while the backend is down.
    pub grace: Duration,
    /// The time for which a health check must fail, or pass, to change a device's health.
    pub damping: Duration,
    /// The minimum time for which a device stays unhealthy after its fault is cleared.
    pub hold_down: Duration,
    /// The minimum time for which a device that has disappeared stays listed.
    pub forget_after: Duration,
    /// The backend's entries, in the order in which they take devices.
    pub entries: Vec<Entry>,
    /// Whether the backend has left the config, and runs only while pods hold its devices.
    pub retired: bool,
}

/// This map gives each library's description, or the reason why there is none. The key is the
/// backend's name and the library's path.
pub type Descriptions = BTreeMap<(String, AbsolutePath), Result<Description, String>>;

impl BackendConfig {
    /// Returns the backend's key in [`Descriptions`], or `None` for a built-in backend.
    pub fn library_key(&self) -> Option<(String, AbsolutePath)> {
        Some((self.name.clone(), self.library.clone()?))
    }
}

pub(crate) fn read(
    name: &SpannedKey,
    item: Item,
    features: Features,
    descriptions: &Descriptions,
    cluster: Option<&cluster::ClusterConfig>,
) -> Result<BackendConfig, Problem> {
    let table = item.table()?;
    // A library takes precedence over a built-in backend, because a later release may add one under
    // the same name.
    let (library, description) = match table.get("library") {
        Some(item) => {
            check_name(name)?;
            let key = (name.get_ref().to_string(), item.parse::<AbsolutePath>()?);
            let description =
                descriptions.get(&key).cloned().transpose().map_err(|e| item.problem(e))?;
            (Some(key.1), description)
        }
        None => (None, Some((builtin(name, features)?.describe)())),
    };
    let options = description.as_ref().map(|description| {
        table.options(&description.options, &keys::names(keys::BACKEND), description)
    });
    // A library may have had an option of this name before the key was the daemon's.
    let is_option = description.as_ref().map_or(cluster.is_none(), |description| {
        cluster.is_none() && description.options.iter().any(|field| field.name == "node_selector")
    });
    let mut node_selector = NodeSelector::default();
    if !is_option {
        cluster::require_for(&table, "node_selector", cluster.is_some())?;
        node_selector = cluster::read_node_selector(&table, &node_selector)?;
    }
    let wait_for = table.get("wait_for").map(Item::items).unwrap_or_default();
    let duration = |name: &str| table.duration(keys::BACKEND, name);
    Ok(BackendConfig {
        name: name.get_ref().to_string(),
        library,
        description,
        refusal: None,
        options: options.transpose()?.unwrap_or_default(),
        wait_for: wait_for.into_iter().map(Item::parse).collect::<Result<_, _>>()?,
        node_selector,
        awaits_labels: false,
        gives_labels: cluster.is_some_and(|cluster| cluster.labels),
        scan_interval: duration("scan_interval")?,
        idle_scan_interval: duration("scan_interval")?
            * table.get("scan_interval").map_or(3, |_| 1),
        timeout: duration("timeout")?,
        grace: duration("grace")?,
        damping: duration("damping")?,
        hold_down: duration("hold_down")?,
        forget_after: duration("forget_after")?,
        entries: Vec::new(),
        retired: false,
    })
}

fn builtin(name: &SpannedKey, features: Features) -> Result<&'static Builtin, Problem> {
    features.backend(name.get_ref()).ok_or_else(|| {
        let known: Vec<&str> = features.backend_names().collect();
        Problem::unknown(name.span(), "backend", name.get_ref(), &known)
            .append_help("a vendor's backend needs `library`")
    })
}

/// Checks a backend's name. The name becomes part of file names, in which dots are reserved for the
/// daemon's own use.
fn check_name(name: &SpannedKey) -> Result<(), Problem> {
    if text::fit(name.get_ref(), "-_", 32) == *name.get_ref() {
        return Ok(());
    }
    let problem = Problem::new(Some(name.span()), "a backend cannot have this name");
    Err(problem.help("use up to 32 letters and digits, with `-` or `_` between them"))
}
