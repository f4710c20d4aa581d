//! This module reads one object of a pool's `selectors`.

use std::collections::BTreeMap;

use devplug_config::{Problem, misplaced};
use devplug_inventory::Pattern;
use devplug_manifests::json::{Json, Object, misread_warning};
use devplug_manifests::problems::Problems;
use devplug_sdk::{Field, Invalid, Kind};
use toml::{Table, Value};

use super::device_type::DeviceType;
use super::indexes::Indexes;
use crate::toml_text::any_of;

/// The keys of a selector. For accelerators, the SR-IOV plugin reads only the first four. For
/// auxiliary devices, it reads all that are not in [`NOT_AUXILIARY`].
pub(super) const KEYS: [&str; 14] = [
    "vendors",
    "devices",
    "drivers",
    "pciAddresses",
    "acpiIndexes",
    "pfNames",
    "rootDevices",
    "linkTypes",
    "ddpProfiles",
    "pKeys",
    "isRdma",
    "needVhostNet",
    "vdpaType",
    "auxTypes",
];
const NOT_AUXILIARY: [&str; 5] =
    ["pciAddresses", "acpiIndexes", "ddpProfiles", "pKeys", "vdpaType"];
const LINK_TYPES: [&str; 2] = ["ether", "infiniband"];
const VDPA_TYPES: [&str; 2] = ["vhost", "virtio"];
/// The largest number of `match` tables that `pfNames` and `rootDevices` may produce together.
const MAX_TABLES: usize = 1024;

pub(super) struct Selector {
    /// The tables of a `match`, of which a device must fit one.
    pub(super) tables: Vec<Table>,
    /// The entry's `options`, which say what else is granted to a container.
    pub(super) options: Table,
    pub(super) aux_types: Vec<String>,
}

pub(super) fn read(
    item: Json,
    device_type: DeviceType,
    problems: &mut Problems,
) -> Result<Selector, Problem> {
    let object = item.object(&KEYS, problems)?;
    check_keys(&object, device_type, problems)?;
    let is_auxiliary = device_type == DeviceType::Auxiliary;
    let (mut table, mut options) = (Table::new(), Table::new());
    let address = if is_auxiliary { "pf_address" } else { "pci_address" };
    for (key, attribute, kind) in [
        ("vendors", "vendor", Kind::HexId),
        ("devices", "device", Kind::HexId),
        ("drivers", "driver", Kind::String),
        ("pciAddresses", address, Kind::PciAddress),
        ("acpiIndexes", "acpi_index", Kind::Integer),
        ("ddpProfiles", "ddp_profile", Kind::String),
        ("pKeys", "pkey", Kind::HexId),
    ] {
        let Some(list) = object.get_non_empty(key) else { continue };
        let read = |item: Json, problems: &mut Problems| {
            let value = literal_pattern(item, item.text(problems)?, key, kind, problems)?;
            Ok(value
                .parse::<u32>()
                .ok()
                .filter(|_| kind == Kind::Integer)
                .map_or(Value::String(value), Value::from))
        };
        let values = list.items(problems).into_iter().map(|item| read(item, problems));
        table.insert(attribute.into(), any_of(values.collect::<Result<_, Problem>>()?));
    }
    if let Some(list) = object.get_non_empty("linkTypes") {
        let types = list
            .items(problems)
            .into_iter()
            .map(|item| Ok(LINK_TYPES[choice(item, "linkTypes", &LINK_TYPES, problems)?].into()));
        table.insert("link_type".into(), any_of(types.collect::<Result<_, Problem>>()?));
    }
    let is_rdma = object.flag("isRdma", problems)?;
    if is_rdma {
        table.insert("rdma".into(), Value::Boolean(true));
        options.insert("rdma".into(), Value::Boolean(true));
    }
    if let Some(value) = object.get_non_zero("vdpaType") {
        if is_rdma {
            return Err(value.problem("`vdpaType` and `isRdma` exclude each other"));
        }
        table.insert(
            "vdpa_type".into(),
            VDPA_TYPES[choice(value, "vdpaType", &VDPA_TYPES, problems)?].into(),
        );
        options.insert("vdpa".into(), Value::Boolean(true));
    }
    if object.flag("needVhostNet", problems)? {
        options.insert("vhost_net".into(), Value::Boolean(true));
    }
    let aux_types = aux_types(item, &object, is_auxiliary, problems)?;
    if !aux_types.is_empty() {
        table.insert(
            "aux_type".into(),
            any_of(aux_types.iter().map(|kind| kind.as_str().into()).collect()),
        );
    }

    let tables = tables_by_pf(item, &object, &table, is_auxiliary, problems)?;
    if tables.iter().any(Table::is_empty) {
        problems.warn(item.problem("this selector takes every device of its type"));
    }
    Ok(Selector { tables, options, aux_types })
}

fn check_keys(
    object: &Object,
    device_type: DeviceType,
    problems: &mut Problems,
) -> Result<(), Problem> {
    for member in &object.unknown_members {
        // A later release of the SR-IOV operator may write fields that nobody set.
        if !member.value().is_zero() {
            return Err(member.unknown("selector", &KEYS));
        }
        problems
            .warn(member.unknown("selector", &KEYS).with_detail("it is not set, and is left out"));
    }
    for (index, key) in KEYS.iter().enumerate() {
        let Some(value) = object.get_non_zero(key) else { continue };
        let is_ignored = match device_type {
            DeviceType::Network | DeviceType::Accelerator if *key == "auxTypes" => {
                return Err(value.problem("`auxTypes` needs `\"deviceType\": \"auxNetDevice\"`"));
            }
            DeviceType::Network => false,
            DeviceType::Accelerator => index >= 4,
            DeviceType::Auxiliary => NOT_AUXILIARY.contains(key),
        };
        if is_ignored {
            let message =
                format!("the other plugin ignores `{key}` for this `deviceType`; here it counts");
            problems.warn(value.problem(message));
        }
    }
    Ok(())
}

fn aux_types(
    item: Json,
    object: &Object,
    is_auxiliary: bool,
    problems: &mut Problems,
) -> Result<Vec<String>, Problem> {
    let Some(list) = object.get_non_empty("auxTypes") else {
        if is_auxiliary {
            problems.warn(item.problem("`auxTypes` is missing here; it is read as `sf`"));
        }
        return Ok(Vec::from_iter(is_auxiliary.then(|| "sf".to_owned())));
    };
    let mut types = Vec::new();
    for item in list.items(problems) {
        let kind = literal_pattern(item, item.text(problems)?, "auxTypes", Kind::String, problems)?;
        if kind != "sf" {
            problems
                .warn(item.problem("the other plugin refuses all types but `sf`; here it counts"));
        }
        types.push(kind);
    }
    Ok(types)
}

/// Returns one copy of `table` for each set of PFs that has the same indexes, with the conditions
/// on those PFs and indexes added.
fn tables_by_pf(
    item: Json,
    object: &Object,
    table: &Table,
    is_auxiliary: bool,
    problems: &mut Problems,
) -> Result<Vec<Table>, Problem> {
    if let (Some(list), Some(_), true) =
        (object.get_non_zero("pciAddresses"), object.get_non_zero("rootDevices"), is_auxiliary)
    {
        return Err(list
            .problem("an auxiliary device has no address but its PF's; keep only `rootDevices`"));
    }
    let names = read_pfs(object, "pfNames", Kind::Caseless, problems)?;
    let addresses = read_pfs(object, "rootDevices", Kind::PciAddress, problems)?;
    if names.len().saturating_mul(addresses.len()) > MAX_TABLES {
        return Err(item.problem(format!(
            "`pfNames` and `rootDevices` make more than {MAX_TABLES} combinations of ranges"
        )));
    }
    let mut tables = Vec::new();
    for (by_name, names) in &names {
        for (by_address, addresses) in &addresses {
            let Some(indexes) = by_name.intersection(by_address) else { continue };
            let any_of_non_empty =
                |values: &Vec<Value>| (!values.is_empty()).then(|| any_of(values.clone()));
            let index = if is_auxiliary { "sf_index" } else { "vf_index" };
            let pf_conditions = [
                ("pf_name", any_of_non_empty(names)),
                ("pf_address", any_of_non_empty(addresses)),
                (index, indexes.to_toml()),
            ];
            let pf_conditions =
                pf_conditions.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
            tables.push(table.clone().into_iter().chain(pf_conditions).collect());
        }
    }
    if tables.is_empty() {
        return Err(
            item.problem("the ranges of `pfNames` and `rootDevices` have no index in common")
        );
    }
    Ok(tables)
}

/// Returns the PFs under `key`, grouped by their indexes. Without a list, the result is one group
/// that matches every device.
fn read_pfs(
    object: &Object,
    key: &str,
    kind: Kind,
    problems: &mut Problems,
) -> Result<BTreeMap<Indexes, Vec<Value>>, Problem> {
    let Some(list) = object.get_non_empty(key) else {
        return Ok([(Indexes::all(), Vec::new())].into());
    };
    let mut by_pf: BTreeMap<String, (String, Vec<Indexes>)> = BTreeMap::new();
    for item in list.items(problems) {
        let text = item.text(problems)?;
        let (pf, ranges) = text.split_once('#').map_or((text, None), |(a, b)| (a, Some(b)));
        let pf = literal_pattern(item, pf, key, kind, problems)?;
        let (indexes, plugin_agrees) =
            ranges.map_or(Some((Indexes::all(), true)), Indexes::parse).ok_or_else(|| {
                item.problem("these are no indexes from 0 to 65535")
                    .help("write it like `ens1f0#0,2-7`")
            })?;
        if let Some(meaning) = indexes.to_toml().filter(|_| !plugin_agrees) {
            problems.warn(item.problem(misread_warning(format!("the indexes {meaning}"))));
        }
        let (_, earlier) = by_pf.entry(pf.to_lowercase()).or_insert((pf, Vec::new()));
        if earlier
            .first()
            .is_some_and(|first| Indexes::union(&[first.clone(), indexes.clone()]) != *first)
        {
            problems.warn(item.problem(
                "the other plugin reads only the first item that names a PF; here all count",
            ));
        }
        earlier.push(indexes);
    }
    let mut by_indexes: BTreeMap<Indexes, Vec<Value>> = BTreeMap::new();
    for (pf, indexes) in by_pf.into_values() {
        by_indexes.entry(Indexes::union(&indexes)).or_default().push(Value::String(pf));
    }
    Ok(by_indexes)
}

/// Returns a pattern that matches only `text`. The SR-IOV plugin compares `text` with what sysfs
/// prints, so any other spelling gets a warning.
fn literal_pattern(
    item: Json,
    text: &str,
    key: &str,
    kind: Kind,
    problems: &mut Problems,
) -> Result<String, Problem> {
    if text.trim().is_empty() || text == "false" {
        return Err(item.problem("this is empty, so it matches no device"));
    }
    let (field, fields) = (Field::new(key, kind, ""), fields());
    let invalid = |e: Invalid| misplaced::explain_value(item.problem(e), text, &field, &fields);
    let value = kind.parse(text.trim()).map_err(invalid)?;
    problems.warnings.extend(misplaced::check_value(item.span(), text, &field, &fields));
    problems.warnings.extend(item.placeholder());
    let prefix = if key == "pKeys" { "0x" } else { "" };
    let spelled = format!("{prefix}{value}");
    if spelled != text {
        problems.warn(item.problem(misread_warning(format!("{spelled:?}"))));
    }
    if spelled.contains(['*', '?']) {
        problems.warn(
            item.problem("this is no glob, here as in the other plugin")
                .help("in the TOML you can write one"),
        );
    }
    let pattern = glob::Pattern::escape(&spelled);
    // An error in the TOML would stop every pool, and not only this one.
    Pattern::parse(kind, &pattern).map_err(invalid)?;
    Ok(pattern)
}

/// Returns the index of the string `item` in `names`, which are the choices of `key`.
pub(super) fn choice(
    item: Json,
    key: &str,
    names: &[&str],
    problems: &mut Problems,
) -> Result<usize, Problem> {
    item.choice(names, problems).map_err(|problem| {
        let text = item.0.scalar().unwrap_or_default();
        misplaced::explain_value(problem, text, &Field::new(key, Kind::String, ""), &fields())
    })
}

/// Returns the selectors that a value may belong under, if it does not fit where it is.
fn fields() -> [Field; 8] {
    let field = |key: &str, kind: Kind| Field::new(key, kind, "");
    [
        field("vendors", Kind::HexId),
        field("devices", Kind::HexId),
        field("drivers", Kind::String),
        field("pciAddresses", Kind::PciAddress),
        field("rootDevices", Kind::PciAddress),
        field("pfNames", Kind::Caseless),
        field("linkTypes", Kind::String).one_of(LINK_TYPES),
        field("vdpaType", Kind::String).one_of(VDPA_TYPES),
    ]
}
