//! One object of a pool's `selectors`.

use std::collections::BTreeMap;
use std::fmt::Display;

use devplug_sdk::{Invalid, Kind};

use super::indexes::Indexes;
use super::pool::DeviceType;
use crate::config::Problem;
use crate::import::Remarks;
use crate::import::draft::{Table, Toml};
use crate::import::json::{Json, Object};

/// The other plugin reads the first four for accelerators, and for auxiliary devices all that are
/// not in [`NOT_AUXILIARY`].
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
/// The most tables that `pfNames` and `rootDevices` may make together.
const MAX_TABLES: usize = 1024;

pub(super) struct Selector {
    /// The alternatives of a `match`.
    pub(super) tables: Vec<Table>,
    /// What it adds to a container.
    pub(super) options: Table,
    pub(super) aux_types: Vec<String>,
}

pub(super) fn read(
    item: Json,
    device_type: DeviceType,
    remarks: &mut Remarks,
) -> Result<Selector, Problem> {
    let object = item.object(&KEYS, remarks)?;
    check_keys(&object, device_type, remarks)?;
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
        let Some(list) = object.filled(key) else { continue };
        let prefix = if key == "pKeys" { "0x" } else { "" };
        let read = |item: Json, remarks: &mut Remarks| {
            let value = value(item, item.text(remarks)?, kind, prefix, remarks)?;
            Ok(value
                .parse()
                .ok()
                .filter(|_| kind == Kind::Integer)
                .map_or(Toml::Text(value), Toml::Integer))
        };
        let values = list.items(remarks).into_iter().map(|item| read(item, remarks));
        table.push((attribute.into(), Toml::any_of(values.collect::<Result<_, Problem>>()?)));
    }
    if let Some(list) = object.filled("linkTypes") {
        let names = ["ether", "infiniband"];
        let types = list
            .items(remarks)
            .into_iter()
            .map(|item| Ok(names[choice(item, &names, remarks)?].into()));
        table.push(("link_type".into(), Toml::any_of(types.collect::<Result<_, Problem>>()?)));
    }
    let is_rdma = object.flag("isRdma", remarks)?;
    if is_rdma {
        table.push(("rdma".into(), Toml::Boolean(true)));
        options.push(("rdma".into(), Toml::Boolean(true)));
    }
    if let Some(value) = object.given("vdpaType") {
        if is_rdma {
            return Err(value.problem("`vdpaType` and `isRdma` exclude each other"));
        }
        let names = ["vhost", "virtio"];
        table.push(("vdpa_type".into(), names[choice(value, &names, remarks)?].into()));
        options.push(("vdpa".into(), Toml::Boolean(true)));
    }
    if object.flag("needVhostNet", remarks)? {
        options.push(("vhost_net".into(), Toml::Boolean(true)));
    }
    let aux_types = aux_types(item, &object, is_auxiliary, remarks)?;
    if !aux_types.is_empty() {
        table.push((
            "aux_type".into(),
            Toml::any_of(aux_types.iter().map(|kind| kind.as_str().into()).collect()),
        ));
    }

    let tables = with_parents(item, &object, &table, is_auxiliary, remarks)?;
    if tables.iter().any(Vec::is_empty) {
        remarks.warn(item.problem("this selector takes every device of its type"));
    }
    Ok(Selector { tables, options, aux_types })
}

fn check_keys(
    object: &Object,
    device_type: DeviceType,
    remarks: &mut Remarks,
) -> Result<(), Problem> {
    for member in &object.strangers {
        // A later operator may write fields that nobody set.
        if !member.value().is_zero() {
            return Err(member.unknown("selector", &KEYS));
        }
        remarks.warn(member.unknown("selector", &KEYS).also("it is not set, and is left out"));
    }
    for (index, key) in KEYS.iter().enumerate() {
        let Some(value) = object.given(key) else { continue };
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
            remarks.warn(value.problem(message));
        }
    }
    Ok(())
}

fn aux_types(
    item: Json,
    object: &Object,
    is_auxiliary: bool,
    remarks: &mut Remarks,
) -> Result<Vec<String>, Problem> {
    let Some(list) = object.filled("auxTypes") else {
        if is_auxiliary {
            remarks.warn(item.problem("`auxTypes` is missing here; it is read as `sf`"));
        }
        return Ok(Vec::from_iter(is_auxiliary.then(|| "sf".to_owned())));
    };
    let mut types = Vec::new();
    for item in list.items(remarks) {
        let kind = value(item, item.text(remarks)?, Kind::String, "", remarks)?;
        if kind != "sf" {
            remarks
                .warn(item.problem("the other plugin refuses all types but `sf`; here it counts"));
        }
        types.push(kind);
    }
    Ok(types)
}

/// `table` once for each set of PFs that has the same indexes.
fn with_parents(
    item: Json,
    object: &Object,
    table: &Table,
    is_auxiliary: bool,
    remarks: &mut Remarks,
) -> Result<Vec<Table>, Problem> {
    if let (Some(list), Some(_), true) =
        (object.given("pciAddresses"), object.given("rootDevices"), is_auxiliary)
    {
        return Err(list
            .problem("an auxiliary device has no address but its PF's; keep only `rootDevices`"));
    }
    let names = parents(object.filled("pfNames"), Kind::Caseless, remarks)?;
    let addresses = parents(object.filled("rootDevices"), Kind::PciAddress, remarks)?;
    if names.len().saturating_mul(addresses.len()) > MAX_TABLES {
        return Err(item.problem(format!(
            "`pfNames` and `rootDevices` make more than {MAX_TABLES} combinations of ranges"
        )));
    }
    let mut tables = Vec::new();
    for (by_name, names) in &names {
        for (by_address, addresses) in &addresses {
            let Some(indexes) = by_name.intersection(by_address) else { continue };
            let some =
                |values: &Vec<Toml>| (!values.is_empty()).then(|| Toml::any_of(values.clone()));
            let index = if is_auxiliary { "sf_index" } else { "vf_index" };
            let own = [
                ("pf_name", some(names)),
                ("pf_address", some(addresses)),
                (index, indexes.to_toml()),
            ];
            let own = own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
            tables.push(table.iter().cloned().chain(own).collect());
        }
    }
    if tables.is_empty() {
        return Err(
            item.problem("the ranges of `pfNames` and `rootDevices` have no index in common")
        );
    }
    Ok(tables)
}

/// The PFs of a list by their indexes. No list gives one item with no limits.
fn parents(
    list: Option<Json>,
    kind: Kind,
    remarks: &mut Remarks,
) -> Result<BTreeMap<Indexes, Vec<Toml>>, Problem> {
    let Some(list) = list else { return Ok([(Indexes::all(), Vec::new())].into()) };
    let mut by_parent: BTreeMap<String, (String, Vec<Indexes>)> = BTreeMap::new();
    for item in list.items(remarks) {
        let text = item.text(remarks)?;
        let (parent, ranges) = text.split_once('#').map_or((text, None), |(a, b)| (a, Some(b)));
        let parent = value(item, parent, kind, "", remarks)?;
        let (indexes, is_plain) =
            ranges.map_or(Some((Indexes::all(), true)), Indexes::parse).ok_or_else(|| {
                item.problem("these are no indexes from 0 to 65535")
                    .help("write it like `ens1f0#0,2-7`")
            })?;
        if let Some(meaning) = indexes.to_toml().filter(|_| !is_plain) {
            remarks.warn(item.problem(misread(format!("the indexes {meaning}"))));
        }
        let (_, earlier) = by_parent.entry(parent.to_lowercase()).or_insert((parent, Vec::new()));
        if earlier
            .first()
            .is_some_and(|first| Indexes::union(&[first.clone(), indexes.clone()]) != *first)
        {
            remarks.warn(item.problem(
                "the other plugin reads only the first item that names a PF; here all count",
            ));
        }
        earlier.push(indexes);
    }
    let mut by_indexes: BTreeMap<Indexes, Vec<Toml>> = BTreeMap::new();
    for (parent, indexes) in by_parent.into_values() {
        by_indexes.entry(Indexes::union(&indexes)).or_default().push(Toml::Text(parent));
    }
    Ok(by_indexes)
}

/// `text` as a pattern that matches it alone. The other plugin compares it with what sysfs prints,
/// which starts with `prefix`.
fn value(
    item: Json,
    text: &str,
    kind: Kind,
    prefix: &str,
    remarks: &mut Remarks,
) -> Result<String, Problem> {
    if text.trim().is_empty() || text == "false" {
        return Err(item.problem("this is empty, so it matches no device"));
    }
    let value = kind.parse(text.trim()).map_err(|error: Invalid| item.problem(error))?;
    let spelled = format!("{prefix}{value}");
    if spelled != text {
        remarks.warn(item.problem(misread(format!("{spelled:?}"))));
    }
    if spelled.contains(['*', '?']) {
        remarks.warn(
            item.problem("this is no glob, here as in the other plugin")
                .help("in the TOML you can write one"),
        );
    }
    Ok(glob::Pattern::escape(&spelled))
}

/// The index of a string among `names`.
pub(super) fn choice(item: Json, names: &[&str], remarks: &mut Remarks) -> Result<usize, Problem> {
    let text = item.text(remarks)?;
    let index = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
    let index =
        index.ok_or_else(|| item.problem(format!("use one of `{}`", names.join("`, `"))))?;
    if names[index] != text {
        remarks.warn(item.problem(misread(format!("{:?}", names[index]))));
    }
    Ok(index)
}

pub(super) fn misread(meaning: impl Display) -> String {
    format!("the other plugin misreads this; here it means {meaning}")
}
