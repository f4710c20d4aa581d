//! This module reads a pool, which is one item of `resourceList`.

use std::collections::BTreeMap;

use devplug_config::Problem;
use devplug_manifests::json::{Json, Object, misread_warning};
use devplug_manifests::problems::Problems;
use devplug_sdk::{PciAddress, ResourceName};
use toml::{Table, Value};

use super::device_type::DeviceType;
use super::selector::{self, Selector};
use crate::domain::parse_domain;

const KEYS: [&str; 6] = [
    "resourceName",
    "resourcePrefix",
    "deviceType",
    "excludeTopology",
    "selectors",
    "additionalInfo",
];
/// Old files and those that the SR-IOV operator writes have these keys, and the plugin ignores
/// them.
const OBSOLETE_KEYS: [&str; 4] = ["SelectorObjs", "rootDevices", "isRdma", "sriovMode"];

pub(super) struct Pool {
    pub(super) name: ResourceName,
    pub(super) device_type: DeviceType,
    pub(super) selectors: Vec<Selector>,
    pub(super) options: Table,
    pub(super) excludes_topology: bool,
}

impl Pool {
    /// Returns the selectors of each entry. What a container gets depends on the first selector
    /// that matches. So the order is kept, and only adjacent selectors with equal options share an
    /// entry.
    pub(super) fn entries(&self) -> impl Iterator<Item = &[Selector]> {
        self.selectors.chunk_by(|a, b| a.options == b.options)
    }
}

pub(super) fn read(item: Json, prefix: &str, problems: &mut Problems) -> Result<Pool, Problem> {
    let pool = item.object(&KEYS, problems)?;
    for member in &pool.unknown_members {
        let is_obsolete = OBSOLETE_KEYS.iter().any(|key| member.is(key));
        let is_selector = selector::KEYS.iter().any(|key| member.is(key));
        let name = member.name();
        match (is_obsolete, is_selector, member.value().is_zero()) {
            (true, _, true) | (_, true, true) => {}
            (true, _, false) => {
                let problem =
                    member.problem(format!("`{name}` has no effect here, and is left out"));
                problems.warn(if is_selector {
                    problem.help("it works within `selectors`")
                } else {
                    problem
                });
            }
            (false, true, false) => {
                return Err(member.problem(format!("`{name}` belongs within `selectors`")));
            }
            // Leaving out a mistyped key could make the pool take more devices than were meant.
            (false, false, false) if member.is_typo_of(&selector::KEYS) => {
                return Err(member
                    .unknown("key", &selector::KEYS)
                    .with_detail("selectors belong within `selectors`"));
            }
            (false, false, false) if member.is_typo_of(&KEYS) => {
                return Err(member.unknown("key", &KEYS));
            }
            (false, false, _) => {
                problems.warn(member.unknown("key", &KEYS).with_detail("it is left out"))
            }
        }
    }
    let device_type = match pool.get_non_zero("deviceType") {
        Some(value) => {
            let names = ["netDevice", "accelerator", "auxNetDevice"];
            let types = [DeviceType::Network, DeviceType::Accelerator, DeviceType::Auxiliary];
            types[selector::choice(value, "deviceType", &names, problems)?]
        }
        None => DeviceType::Network,
    };
    let selectors = pool.get_non_zero("selectors").ok_or_else(|| {
        item.problem("this pool has no `selectors`")
            .help("to take every device, write `\"selectors\": {}`")
    })?;
    let selectors = selectors.list().unwrap_or_else(|| vec![selectors]);
    Ok(Pool {
        name: read_name(item, &pool, prefix, problems)?,
        selectors: selectors
            .into_iter()
            .map(|s| selector::read(s, device_type, problems))
            .collect::<Result<_, _>>()?,
        options: pool
            .get("additionalInfo")
            .map_or(Ok(Table::new()), |info| read_additional_info(info, problems))?,
        excludes_topology: pool.flag("excludeTopology", problems)?,
        device_type,
    })
}

fn read_name(
    item: Json,
    pool: &Object,
    prefix: &str,
    problems: &mut Problems,
) -> Result<ResourceName, Problem> {
    let value = pool
        .get_non_zero("resourceName")
        .ok_or_else(|| item.problem("this pool has no `resourceName`"))?;
    let mut name = value.text(problems)?;
    // Kubernetes operators ship this file as a Go template.
    if let Some(inner) = name.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
        name = inner.trim().trim_start_matches('.');
        let problem = value
            .problem(format!("this is a template's placeholder; the resource is named {name:?}"));
        problems.warn(problem.help("import the file as the node has it, or change the name"));
    }
    let pool_prefix = pool.get_non_zero("resourcePrefix");
    let prefix = pool_prefix.map_or(Ok(prefix), |pool_prefix| pool_prefix.text(problems))?;
    let location = pool_prefix.filter(|_| parse_domain(prefix).is_err()).unwrap_or(value);
    format!("{prefix}/{name}").parse().map_err(|error| location.problem(error))
}

/// Turns `additionalInfo` into the options `extra` and `extra_by_address`.
fn read_additional_info(info: Json, problems: &mut Problems) -> Result<Table, Problem> {
    // The map's key is a device's PCI address, or `None` for the values that apply to all devices.
    let mut tables: BTreeMap<Option<PciAddress>, BTreeMap<String, Value>> = BTreeMap::new();
    for member in info.members()?.filter(|member| !member.value().is_null()) {
        let address = (member.name() != "*").then(|| member.name().parse::<PciAddress>());
        let address = address.transpose().map_err(|error| member.problem(error))?;
        if let Some(address) = address.filter(|address| address.to_string() != member.name()) {
            problems.warn(member.problem(misread_warning(address)));
        }
        let table = tables.entry(address).or_default();
        for pair in member.value().members()? {
            let value = if pair.value().is_null() { "" } else { pair.value().text(problems)? };
            if value.starts_with("{{") && value.ends_with("}}") {
                problems.warn(
                    pair.value()
                        .problem("this is a template's placeholder; containers get it as it is"),
                );
            }
            table.insert(pair.name().to_owned(), value.into());
        }
    }
    let table = |pairs: BTreeMap<String, Value>| Value::Table(pairs.into_iter().collect());
    let common = tables.remove(&None);
    let by_address: Table =
        tables.into_iter().filter_map(|(a, pairs)| Some((a?.to_string(), table(pairs)))).collect();
    let mut options = Table::new();
    if common.is_some() || by_address.is_empty() {
        options.insert("extra".into(), table(common.unwrap_or_default()));
    }
    if !by_address.is_empty() {
        options.insert("extra_by_address".into(), Value::Table(by_address));
    }
    Ok(options)
}
