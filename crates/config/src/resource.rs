//! This module reads an entry, which is one `[[resource]]` table.

use devplug_inventory::{Entry, NameTemplate, Placement};
use devplug_sdk::{Description, Merge, Variable};

use crate::backend::BackendConfig;
use crate::features::Features;
use crate::item::{Item, Table};
use crate::problem::Problem;
use crate::{cdi, cluster, edits, keys, misplaced, selector};

/// Returns the index of the entry's backend in `backends`, and the entry.
pub(crate) fn read(
    table: &Table,
    backends: &[BackendConfig],
    features: Features,
    warnings: &mut Vec<Problem>,
) -> Result<(usize, Entry), Problem> {
    let index =
        table.get("backend").map(|item| find_backend(item, backends, features)).transpose()?;
    let description = index.and_then(|index| backends[index].description.as_ref());
    misplaced::check_keys(table, &keys::names(keys::RESOURCE), description)?;
    let name = table.require("name")?;
    let index = index.ok_or_else(|| table.problem("`backend` is missing here"))?;
    let BackendConfig { name: backend, description, node_selector, .. } = &backends[index];

    let mut entry = Entry::new(name.parse()?);
    entry.node_selector = cluster::read_node_selector(table, node_selector)?;
    if let Some(description) = description {
        read_backend_specific_keys(table, backend, description, &mut entry, warnings)?;
    }
    if let Some(item) = table.get("replicas") {
        let replicas =
            item.integer()?.try_into().ok().filter(|n| (1..=Entry::MAX_REPLICAS).contains(n));
        entry.replicas = replicas.ok_or_else(|| {
            item.problem(format!("`replicas` must be from 1 to {}", Entry::MAX_REPLICAS))
                .help("each replica is an item in the kubelet's device list, which holds 4 MiB")
        })?;
    }
    if let Some(item) = table.get("devices_env") {
        let variable =
            Variable::new(item.string()?, "", Merge::Join).map_err(|error| item.problem(error))?;
        entry.devices_env = Some(variable.name().to_owned());
    }
    entry.cdi = cdi::read(table)?;
    entry.topology = table.get("topology").map_or(Ok(true), Item::boolean)?;
    let earlier = &backends[index].entries;
    if let Some(item) = table.get("placement") {
        let choice = item.choice("placement", keys::PLACEMENTS)?;
        entry.placement = Some([Placement::Pack, Placement::Spread, Placement::Near][choice]);
        check_same_setting(item, "placement", &entry, earlier, |entry| entry.placement)?;
    }
    if let Some(item) = table.get("max_request") {
        entry.max_request = table.count("max_request")?;
        check_same_setting(item, "`max_request`", &entry, earlier, |entry| entry.max_request)?;
    }
    if let Some(item) = table.get("expect") {
        entry.expect = table.count("expect")?;
        check_same_setting(item, "`expect`", &entry, earlier, |entry| entry.expect)?;
    }
    if let Some(item) = table.get("evict_after") {
        entry.evict_after = Some(table.duration(keys::RESOURCE, "evict_after")?);
        check_same_setting(item, "`evict_after`", &entry, earlier, |entry| entry.evict_after)?;
    }
    entry.config_edits = edits::read(table)?;
    Ok((index, entry))
}

/// Reads the keys whose meaning depends on the backend's description.
fn read_backend_specific_keys(
    table: &Table,
    backend: &str,
    description: &Description,
    entry: &mut Entry,
    warnings: &mut Vec<Problem>,
) -> Result<(), Problem> {
    let name = table.require("name")?;
    for attribute in entry.name.attributes() {
        selector::find_attribute(&description.attributes, attribute, name.span())?;
    }
    let mut read_selector = |key: &str| {
        table.get(key).map(|item| selector::read(item, description, warnings)).transpose()
    };
    entry.matches = read_selector("match")?;
    entry.exclude = read_selector("exclude")?;
    if let (None, Some(reason)) = (&entry.matches, &description.match_required) {
        let problem = table.problem(format!("a resource of backend `{backend}` needs a `match`"));
        return Err(problem.help(format!("without one {reason}")));
    }
    if let Some(item) = table.get("options") {
        entry.options = item.table()?.options(&description.resource_options, &[], description)?;
    }
    let checks: Vec<&str> = description.checks.iter().map(|check| check.name.as_str()).collect();
    for item in table.get("ignore").map(Item::items).unwrap_or_default() {
        entry.ignore.push(checks[item.choice("check", &checks)?].to_owned());
    }
    Ok(())
}

/// Checks a setting that applies to a whole resource: no earlier entry of the same name may give it
/// another value on the same node.
pub(crate) fn check_same_setting<T: PartialEq>(
    item: Item,
    what: &str,
    entry: &Entry,
    earlier: &[Entry],
    setting: fn(&Entry) -> Option<T>,
) -> Result<(), Problem> {
    let differs = |other: &Entry| setting(other).is_some_and(|value| Some(value) != setting(entry));
    let mut differing = earlier.iter().filter(|other| other.name == entry.name && differs(other));
    if differing.any(|other| other.node_selector.overlaps(&entry.node_selector)) {
        return Err(item.problem(format!("an earlier entry of this name has another {what}")));
    }
    Ok(())
}

/// Gives the backend's default placement to the resources that set none. Resources with replicas
/// are exempt, so that their replicas are still spread over the devices.
pub(crate) fn apply_default_placement(backend: &mut BackendConfig) {
    let exempt = backend.entries.iter().filter(|e| e.placement.is_some() || e.replicas > 1);
    let exempt: Vec<NameTemplate> = exempt.map(|entry| entry.name.clone()).collect();
    let is_near = backend.description.as_ref().is_some_and(|d| d.place_near);
    for entry in &mut backend.entries {
        if is_near && !exempt.contains(&entry.name) {
            entry.placement = Some(Placement::Near);
        }
    }
}

fn find_backend(
    item: Item,
    backends: &[BackendConfig],
    features: Features,
) -> Result<usize, Problem> {
    let name = item.string()?;
    backends.iter().position(|backend| backend.name == name).ok_or_else(|| {
        match features.backend(name) {
            Some(_) => item
                .problem(format!("backend `{name}` is not turned on"))
                .help(format!("add `[backend.{name}]`")),
            None => {
                let libraries = backends.iter().filter(|backend| backend.library.is_some());
                let mut known: Vec<&str> = features.backend_names().collect();
                known.extend(libraries.map(|backend| backend.name.as_str()));
                Problem::unknown(item.span(), "backend", name, &known)
            }
        }
    })
}
