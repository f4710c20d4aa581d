//! This module reads the table `[dra]` and an entry's keys for DRA.

use std::sync::Arc;
use std::time::Duration;

use devplug_inventory::{AllowedOptions, Cdi, Entry, TaintEffect, Via};
use devplug_sdk::{Description, text};

use crate::backend::BackendConfig;
use crate::features::Features;
use crate::item::{Item, Table};
use crate::problem::Problem;
use crate::{keys, options, resource};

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
    /// Whether containers get files with the attributes of their claims' devices.
    pub has_metadata_files: bool,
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
        has_metadata_files: table.get("metadata_files").map_or(Ok(true), Item::boolean)?,
    })
}

/// Sets the entry's front end, and its settings for DRA. Returns a warning for each key that has no
/// effect with that front end.
pub(crate) fn read_via(
    table: &Table,
    entry: &mut Entry,
    backend: &BackendConfig,
    dra: Option<&DraConfig>,
) -> Result<Vec<Problem>, Problem> {
    let warn = |key: &str, why: &str| {
        Some(table.get(key)?.problem(format!("`{key}` has no effect {why}")))
    };
    read_dra_keys(table, entry, backend)?;
    let item = match table.get("via") {
        Some(item) if item.choice("front end", keys::FRONT_ENDS)? == 1 => item,
        _ => {
            let unused_keys = ["taint", "claim_options", "extended_resource"].into_iter();
            return Ok(unused_keys
                .filter_map(|key| warn(key, "without `via = \"dra\"`"))
                .collect());
        }
    };
    let dra = dra.ok_or_else(|| {
        let help = "add the table `[dra]`, with a name such as `driver = \"devices.example.com\"`";
        item.problem("DRA needs a driver's name").help(help)
    })?;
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
    Ok(unused_keys.filter_map(|key| warn(key, "with DRA")).collect())
}

fn read_dra_keys(table: &Table, entry: &mut Entry, backend: &BackendConfig) -> Result<(), Problem> {
    if let Some(item) = table.get("taint") {
        let choice = item.choice("effect", keys::TAINT_EFFECTS)?;
        entry.taint = Some([TaintEffect::NoSchedule, TaintEffect::NoExecute][choice]);
        resource::check_same_setting(item, "`taint`", entry, &backend.entries, |one| one.taint)?;
    }
    if let Some(item) = table.get("extended_resource") {
        entry.is_extended_resource = item.boolean()?;
        if entry.is_extended_resource && entry.name.as_literal().is_none() {
            let problem = item.problem("`extended_resource` needs a name with no placeholder");
            return Err(problem.help("a DeviceClass has one such name, so write an entry for each"));
        }
    }
    if let Some((item, description)) = table.get("claim_options").zip(backend.description.as_ref())
    {
        entry.claim_options = read_claim_options(item, description)?.into();
    }
    Ok(())
}

fn read_claim_options(item: Item, description: &Description) -> Result<AllowedOptions, Problem> {
    let help = "give each option with the values that it may have, as in `claim_options.NAME = [true, false]`";
    let table = item.table().map_err(|problem| problem.help(help))?;
    let (fields, all) =
        (options::for_claims(description), options::nest(&description.resource_options));
    let mut allowed = AllowedOptions::default();
    for (key, values) in table.iter() {
        let name = *key.get_ref();
        let Some(field) = fields.iter().find(|field| field.name == name) else {
            let known = Vec::from_iter(fields.iter().map(|field| field.name.as_str()));
            return Err(match all.iter().any(|option| option.name == name) {
                true => Problem::new(
                    Some(key.span()),
                    format!("`{name}` is a table, which no claim can set"),
                ),
                false => Problem::unknown(key.span(), "option", name, &known),
            });
        };
        let items = values.items();
        if items.is_empty() {
            return Err(values.problem(format!("`{name}` has no value here")).help(help));
        }
        let values = items.into_iter().map(|value| value.option(field, &[]));
        allowed.0.push((field.clone(), values.collect::<Result<_, _>>()?));
    }
    Ok(allowed)
}
