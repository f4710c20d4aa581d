//! The `config.json` of the SR-IOV network device plugin.

mod indexes;
mod pool;
mod selector;

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;
use devplug_sdk::ResourceName;

use super::Remarks;
use super::draft::{Table, Toml, section};
use super::json::{self, Json};
use crate::config::{Config, Diagnostic, Problem};
use pool::{DeviceType, Pool};
use selector::Selector;

const LIST: &str = "resourceList";

/// What the other plugin takes from its command line.
#[derive(Debug, Clone, Args)]
pub struct Settings {
    /// The domain of the pools that name none
    #[arg(long, value_name = "DOMAIN", default_value = "intel.com", value_parser = domain)]
    pub resource_prefix: String,
    /// Hand nodes over through CDI
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set)]
    pub use_cdi: bool,
    /// Checks to turn off for all pools, such as `link`
    #[arg(long, env = "DEVPLUGD_IGNORE", value_name = "CHECK", value_delimiter = ',')]
    pub ignore: Vec<String>,
}

fn domain(text: &str) -> Result<String, String> {
    let name = format!("{text}/a").parse::<ResourceName>();
    name.map(|_| text.to_owned()).map_err(|error| error.rule().to_owned())
}

/// The result's text is the TOML.
pub fn load(
    path: &Path,
    key: Option<&str>,
    settings: &Settings,
) -> Result<Config, Vec<Diagnostic>> {
    super::load(path, key, |text, remarks| {
        let pools = read(Json(&json::parse(text)?), settings, remarks)?;
        Ok(write(&pools, settings))
    })
}

fn read(file: Json, settings: &Settings, remarks: &mut Remarks) -> Result<Vec<Pool>, Problem> {
    let root = file.object(&[LIST], remarks)?;
    // The operator writes `null` for a node with no pools.
    if !file.members()?.any(|member| member.is(LIST)) {
        let stranger = root.strangers.first().map(|member| member.unknown("key", &[LIST]));
        return Err(stranger.unwrap_or_else(|| file.problem(format!("`{LIST}` is missing here"))));
    }
    for member in &root.strangers {
        remarks.warn(member.unknown("key", &[LIST]).also("it is left out"));
    }
    let (mut pools, mut names) = (Vec::new(), BTreeSet::new());
    for item in root.get(LIST).map(|list| list.items(remarks)).unwrap_or_default() {
        match pool::read(item, &settings.resource_prefix, remarks) {
            Ok(pool) => {
                if !names.insert(pool.name.clone()) {
                    remarks.warn(item.problem(format!(
                        "{} is here twice; it gets the devices of both",
                        pool.name
                    )));
                }
                pools.push(pool);
            }
            Err(problem) => remarks.errors.push(problem),
        }
    }
    Ok(pools)
}

/// The backend reports only the types of device that some pool wants, so a selector has to name
/// its type only if the file has several.
fn write(pools: &[Pool], settings: &Settings) -> String {
    let classes: BTreeSet<&str> = pools.iter().map(|pool| pool.device_type.class()).collect();
    let selectors =
        pools.iter().filter(|p| p.device_type == DeviceType::Auxiliary).flat_map(|p| &p.selectors);
    let aux_types: BTreeSet<&str> =
        selectors.flat_map(|s| &s.aux_types).map(String::as_str).collect();
    let list =
        |names: &BTreeSet<&str>| Toml::List(names.iter().map(|name| (*name).into()).collect());

    let mut backend = Table::new();
    if classes.iter().any(|class| *class != DeviceType::Network.class()) {
        backend.push(("classes".into(), list(&classes)));
    }
    if aux_types != ["sf"].into() {
        backend.push(("aux_types".into(), list(&aux_types)));
    }
    let mut sections = vec![section("[backend.sriov]", &backend)];
    for pool in pools {
        let mut scope = Table::new();
        if classes.len() > 1 {
            scope.push(("class".into(), pool.device_type.class().into()));
        }
        if pool.device_type != DeviceType::Auxiliary && !aux_types.is_empty() {
            scope.push(("kind".into(), Toml::List(["vf", "pf", "plain"].map(Toml::from).into())));
        }
        // What a container gets depends on the selector that won, so order matters.
        for run in pool.selectors.chunk_by(|a, b| a.options == b.options) {
            sections.push(section("[[resource]]", &entry(pool, run, &scope, settings)));
        }
    }
    sections.join("\n")
}

fn entry(pool: &Pool, selectors: &[Selector], scope: &Table, settings: &Settings) -> Table {
    let mut entry: Table =
        vec![("name".into(), pool.name.as_str().into()), ("backend".into(), "sriov".into())];
    let tables = selectors.iter().flat_map(|selector| &selector.tables);
    let tables: Vec<Table> = tables.map(|table| [&scope[..], table].concat()).collect();
    if !tables.iter().any(Vec::is_empty) {
        entry.push(("match".into(), Toml::any_of(tables.into_iter().map(Toml::Table).collect())));
    }
    let own = selectors.iter().take(1).flat_map(|selector| &selector.options);
    let options: Table = own.chain(&pool.options).cloned().collect();
    if !options.is_empty() {
        entry.push(("options".into(), Toml::Table(options)));
    }
    if pool.excludes_topology {
        entry.push(("topology".into(), Toml::Boolean(false)));
    }
    if settings.use_cdi {
        entry.push(("cdi".into(), Toml::Boolean(true)));
    }
    if !settings.ignore.is_empty() {
        let checks = settings.ignore.iter().map(|check| check.as_str().into());
        entry.push(("ignore".into(), Toml::List(checks.collect())));
    }
    entry
}
