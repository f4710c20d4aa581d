//! `[dra]`, and an entry's `via`.

use std::sync::Arc;
use std::time::Duration;

use devplug_inventory::{Cdi, Entry, Via};
use devplug_sdk::text;

use crate::features::Features;
use crate::item::{Item, Table};
use crate::keys;
use crate::problem::Problem;

const MAX_DRIVER: usize = 63;
/// The resource's name is an attribute of its devices, and those have a limit.
const MAX_NAME: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DraConfig {
    pub driver: Arc<str>,
    pub release_after: Duration,
}

impl DraConfig {
    /// The key's default, for claims that outlast the table.
    pub const RELEASE_AFTER: Duration = Duration::from_secs(300);
}

pub(crate) fn read(item: Item, features: Features) -> Result<DraConfig, Problem> {
    let table = item.table()?;
    if !features.dra {
        let problem = table.problem("this build has no DRA");
        return Err(problem.help("build it with the feature `dra`"));
    }
    table.allow(&keys::names(keys::DRA))?;
    let item = table.require("driver")?;
    let driver = item.string()?;
    let is_label = |label: &str| text::fit(label, "-", MAX_DRIVER).to_ascii_lowercase() == label;
    if driver.len() > MAX_DRIVER || !driver.split('.').all(is_label) {
        let help = format!(
            "use a lower-case DNS name of up to {MAX_DRIVER} characters, such as \"devices.example.com\""
        );
        return Err(item.problem("this is no name for a DRA driver").help(help));
    }
    Ok(DraConfig {
        driver: driver.into(),
        release_after: table.duration(keys::DRA, "release_after")?,
    })
}

/// Sets the entry's front end. Returns warnings.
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
    if entry.name.as_literal().is_some_and(|name| name.as_str().len() > MAX_NAME) {
        let message = format!("with DRA, a name may have {MAX_NAME} characters at most");
        return Err(table.require("name")?.problem(message));
    }
    (entry.via, entry.cdi) =
        (Via::Dra(Arc::clone(&dra.driver)), Cdi { field: true, annotation: None });
    let idle = ["placement", "max_request", "topology", "cdi_annotation"].into_iter();
    let idle = idle
        .chain(table.get("cdi").filter(|cdi| matches!(cdi.boolean(), Ok(false))).map(|_| "cdi"));
    let warn = |key: &str| Some(table.get(key)?.problem(format!("`{key}` has no effect with DRA")));
    Ok(idle.filter_map(warn).collect())
}
