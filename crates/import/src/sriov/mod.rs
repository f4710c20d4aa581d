//! This module translates the `config.json` of the SR-IOV network device plugin. A "pool" is that
//! plugin's word for one item of `resourceList`.

mod cdi_specs;
mod device_type;
mod indexes;
mod pool;
mod selector;

use std::collections::BTreeSet;

use devplug_config::Problem;
use toml::{Table, Value};

pub(crate) use self::cdi_specs::remove_cdi_specs;
use self::device_type::DeviceType;
use self::pool::Pool;
pub use self::pool::parse_domain;
use self::selector::Selector;
use crate::json::{self, Json};
use crate::problems::Problems;
use crate::toml_text::{any_of, section};

const RESOURCE_LIST: &str = "resourceList";

/// The flags that the plugin takes from its command line.
#[derive(Debug, Clone)]
pub struct Flags {
    /// The domain in the resource name of each pool that has no `resourcePrefix`.
    pub resource_prefix: String,
    /// Whether containers get their device files through CDI.
    pub use_cdi: bool,
    /// The health checks to turn off for all pools. The plugin has no such flag, because it has no
    /// such checks.
    pub ignore: Vec<String>,
}

/// Returns the TOML for `text`.
pub(crate) fn to_toml(
    text: &str,
    flags: &Flags,
    problems: &mut Problems,
) -> Result<String, Problem> {
    let pools = read(Json(&json::parse(text)?), flags, problems)?;
    Ok(write(&pools, flags))
}

fn read(file: Json, flags: &Flags, problems: &mut Problems) -> Result<Vec<Pool>, Problem> {
    let root = file.object(&[RESOURCE_LIST], problems)?;
    // The SR-IOV operator writes `null` for a node with no pools, so only a missing key is an
    // error.
    if !file.members()?.any(|member| member.is(RESOURCE_LIST)) {
        let unknown_key =
            root.unknown_members.first().map(|member| member.unknown("key", &[RESOURCE_LIST]));
        return Err(unknown_key
            .unwrap_or_else(|| file.problem(format!("`{RESOURCE_LIST}` is missing here"))));
    }
    for member in &root.unknown_members {
        problems.warn(member.unknown("key", &[RESOURCE_LIST]).with_detail("it is left out"));
    }
    let (mut pools, mut names) = (Vec::new(), BTreeSet::new());
    for item in root.get(RESOURCE_LIST).map(|list| list.items(problems)).unwrap_or_default() {
        match pool::read(item, &flags.resource_prefix, problems) {
            Ok(pool) => {
                if !names.insert(pool.name.clone()) {
                    problems.warn(item.problem(format!(
                        "{} is here twice; it gets the devices of both",
                        pool.name
                    )));
                }
                pools.push(pool);
            }
            Err(problem) => problems.errors.push(problem),
        }
    }
    Ok(pools)
}

/// Returns the TOML for `pools`. The backend reports only the types of device that some pool wants,
/// so a `match` has to name its type only if the file has several.
fn write(pools: &[Pool], flags: &Flags) -> String {
    let classes: BTreeSet<&str> = pools.iter().map(|pool| pool.device_type.class()).collect();
    let selectors =
        pools.iter().filter(|p| p.device_type == DeviceType::Auxiliary).flat_map(|p| &p.selectors);
    let aux_types: BTreeSet<&str> =
        selectors.flat_map(|s| &s.aux_types).map(String::as_str).collect();
    let list =
        |names: &BTreeSet<&str>| Value::Array(names.iter().map(|name| (*name).into()).collect());

    let mut backend = Table::new();
    if classes.iter().any(|class| *class != DeviceType::Network.class()) {
        backend.insert("classes".into(), list(&classes));
    }
    if aux_types != ["sf"].into() {
        backend.insert("aux_types".into(), list(&aux_types));
    }
    let mut sections = vec![section("[backend.sriov]", &backend)];
    for pool in pools {
        let mut type_conditions = Table::new();
        if classes.len() > 1 {
            type_conditions.insert("class".into(), pool.device_type.class().into());
        }
        if pool.device_type != DeviceType::Auxiliary && !aux_types.is_empty() {
            type_conditions
                .insert("kind".into(), Value::Array(["vf", "pf", "plain"].map(Value::from).into()));
        }
        // What a container gets depends on the first selector that matches. So the order is kept,
        // and only adjacent selectors with equal options share an entry.
        for selectors in pool.selectors.chunk_by(|a, b| a.options == b.options) {
            sections
                .push(section("[[resource]]", &entry(pool, selectors, &type_conditions, flags)));
        }
    }
    sections.join("\n")
}

fn entry(pool: &Pool, selectors: &[Selector], type_conditions: &Table, flags: &Flags) -> Table {
    let mut entry = Table::from_iter([
        ("name".into(), pool.name.as_str().into()),
        ("backend".into(), "sriov".into()),
    ]);
    let tables = selectors.iter().flat_map(|selector| &selector.tables);
    let tables: Vec<Table> = tables
        .map(|table| type_conditions.clone().into_iter().chain(table.clone()).collect())
        .collect();
    if !tables.iter().any(Table::is_empty) {
        entry.insert("match".into(), any_of(tables.into_iter().map(Value::Table).collect()));
    }
    let selector_options = selectors.iter().take(1).flat_map(|selector| selector.options.clone());
    let options: Table = selector_options.chain(pool.options.clone()).collect();
    if !options.is_empty() {
        entry.insert("options".into(), Value::Table(options));
    }
    if pool.excludes_topology {
        entry.insert("topology".into(), Value::Boolean(false));
    }
    if flags.use_cdi {
        entry.insert("cdi".into(), Value::Boolean(true));
    }
    if !flags.ignore.is_empty() {
        let checks = flags.ignore.iter().map(|check| check.as_str().into());
        entry.insert("ignore".into(), Value::Array(checks.collect()));
    }
    entry
}
