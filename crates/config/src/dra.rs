//! This module reads the table `[dra]` and an entry's key `via`.

use std::sync::Arc;
use std::time::Duration;

use devplug_inventory::{Cdi, Entry, Via};
use devplug_sdk::text;

use crate::features::Features;
use crate::item::{Item, Table};
use crate::keys;
use crate::problem::Problem;

/// Kubernetes limits the name of a DRA driver to this length.
const MAX_DRIVER_NAME_LEN: usize = 63;
/// A resource's name becomes an attribute of its devices, and Kubernetes limits the value of an
/// attribute to this length.
const MAX_RESOURCE_NAME_LEN: usize = 64;

/// The settings in the table `[dra]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DraConfig {
    /// The name of the DRA driver.
    pub driver: Arc<str>,
    /// The minimum time for which a claim must be missing from the API server before the daemon
    /// releases its devices without a call from the kubelet.
    pub release_after: Duration,
}

impl DraConfig {
    /// The default of `release_after`. It also applies to claims that are still prepared after
    /// `[dra]` has left the config.
    pub const RELEASE_AFTER: Duration = Duration::from_secs(300);
}

pub(crate) fn read(item: Item, features: Features) -> Result<DraConfig, Problem> {
    let table = item.table()?;
    if !features.dra {
        let problem = table.problem("this build has no DRA");
        return Err(problem.help("build it with the feature `dra`"));
    }
    table.deny_unknown_keys(&keys::names(keys::DRA))?;
    let item = table.require("driver")?;
    let driver = item.string()?;
    let is_label =
        |label: &str| text::fit(label, "-", MAX_DRIVER_NAME_LEN).to_ascii_lowercase() == label;
    if driver.len() > MAX_DRIVER_NAME_LEN || !driver.split('.').all(is_label) {
        let help = format!(
            "use a lower-case DNS name of up to {MAX_DRIVER_NAME_LEN} characters, such as \"devices.example.com\""
        );
        return Err(item.problem("this is no name for a DRA driver").help(help));
    }
    Ok(DraConfig {
        driver: driver.into(),
        release_after: table.duration(keys::DRA, "release_after")?,
    })
}

/// Sets the entry's front end. Returns a warning for each key that has no effect with DRA.
pub(crate) fn read_via(
    table: &Table,
    entry: &mut Entry,
    dra: Option<&DraConfig>,
) -> Result<Vec<Problem>, Problem> {
    let Some(item) = table.get("via") else { return Ok(Vec::new()) };
    if item.choice("front end", keys::FRONT_ENDS)? == 0 {
        return Ok(Vec::new());
    }
    let dra = dra.ok_or_else(|| {
        let help = "add the table `[dra]`, with a name such as `driver = \"devices.example.com\"`";
        item.problem("DRA needs a driver's name").help(help)
    })?;
    if let Some(replicas) = table.get("replicas") {
        let problem = replicas.problem("`replicas` cannot go with `via = \"dra\"`");
        return Err(problem.help("with DRA, pods share a device by naming one ResourceClaim"));
    }
    if entry.name.as_literal().is_some_and(|name| name.as_str().len() > MAX_RESOURCE_NAME_LEN) {
        let message =
            format!("with DRA, a name may have {MAX_RESOURCE_NAME_LEN} characters at most");
        return Err(table.require("name")?.problem(message));
    }
    (entry.via, entry.cdi) =
        (Via::Dra(Arc::clone(&dra.driver)), Cdi { field: true, annotation: None });
    let unused_keys = ["placement", "max_request", "topology", "cdi_annotation"].into_iter();
    let unused_keys = unused_keys
        .chain(table.get("cdi").filter(|cdi| matches!(cdi.boolean(), Ok(false))).map(|_| "cdi"));
    let warn = |key: &str| Some(table.get(key)?.problem(format!("`{key}` has no effect with DRA")));
    Ok(unused_keys.filter_map(warn).collect())
}
