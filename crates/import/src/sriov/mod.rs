//! This module translates the `config.json` of the SR-IOV network device plugin. A "pool" is that
//! plugin's word for one item of `resourceList`.

mod cdi_specs;
mod device_type;
mod indexes;
mod installations;
mod policies;
mod pool;
mod selector;

use std::collections::BTreeSet;

use devplug_config::Problem;
use devplug_inventory::MAX_RESOURCES;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::Json;
use devplug_manifests::place::Place;
use devplug_manifests::plugin::Plugin;
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::syntax::Syntax;
use devplug_manifests::tree::Node;
use devplug_sdk::text::abridge;
use toml::{Table, Value};

pub(crate) use self::cdi_specs::remove_cdi_specs;
use self::device_type::DeviceType;
use self::pool::Pool;
use self::selector::Selector;
use crate::domain::parse_domain;
use crate::toml_text::{any_of, section};

const RESOURCE_LIST: &str = "resourceList";

/// The flags that the plugin takes from its command line. They override the imported file.
#[derive(Debug, Clone)]
pub struct Flags {
    /// The domain in the resource name of each pool that has no `resourcePrefix`.
    pub resource_prefix: Option<String>,
    /// Whether containers get their device files through CDI.
    pub use_cdi: Option<bool>,
    /// The health checks to turn off for all pools. The plugin has no such flag, because it has no
    /// such checks.
    pub ignore: Vec<String>,
    /// Whether a pool with an error is left out with a warning, so that the others still serve.
    pub skips_bad_pools: bool,
}

impl Plugin for Flags {
    const SYNTAX: Syntax = Syntax::Json;
    const FILES: &str = "the plugin's config.json or ConfigMap, SriovNetworkNodePolicies, or the \
                         values or NicClusterPolicy of NVIDIA's network operator";

    fn is_config(&self, place: &Place) -> bool {
        place.node.member_in_any_case(RESOURCE_LIST).is_some()
    }

    fn resembles_config(&self, text: &str) -> bool {
        text.contains("resourcelist")
    }

    fn by_settings(&self, place: &Place) -> Option<Installation> {
        installations::by_settings(place)
    }

    fn by_name(&self, place: &Place) -> Option<Installation> {
        installations::by_name(place)
    }

    fn across(&self, objects: &[Node]) -> Vec<Installation> {
        policies::installations(objects)
    }

    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        _: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let config = config.ok_or_else(|| {
            Problem::new(None, format!("this file has no `{RESOURCE_LIST}`"))
                .help(format!("import {}", Self::FILES))
        })?;
        let prefix = self.prefix(installation, problems)?;
        let in_file = installation.flag("use-cdi").and_then(Node::scalar);
        let use_cdi = self.use_cdi.unwrap_or(matches!(in_file, Some("true" | "True" | "t" | "1")));
        let (pools, bad_pools) = read(Json(config), &prefix, problems)?;
        let mut comments = String::new();
        for (name, problem) in bad_pools {
            if !self.skips_bad_pools || pools.is_empty() {
                problems.errors.push(problem);
                continue;
            }
            // The comment makes the text differ, so that a running daemon reports the new problem.
            comments += &format!("# The pool {name} is left out: {:?}\n", problem.message());
            problems.warn(problem.with_detail(&format!("the pool {name} is left out")));
        }
        Ok(comments + &write(&pools, use_cdi, &self.ignore))
    }
}

impl Flags {
    fn prefix(
        &self,
        installation: &Installation,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let in_file = installation.flag("resource-prefix").filter(|v| v.scalar() != Some(""));
        match (&self.resource_prefix, in_file.map(|value| (value, value.scalar()))) {
            (Some(given), _) => Ok(given.clone()),
            (None, Some((value, Some(text)))) => parse_domain(text).map_err(|rule| {
                value
                    .problem(format!("this cannot be the domain: {rule}"))
                    .help("pass `--resource-prefix`")
            }),
            (None, Some((_, None))) => {
                let message = "this file does not tell the resources' domain, so it is \
                               sriov-network-operator's default, openshift.io";
                let help = "for another, such as NVIDIA's nvidia.com, pass `--resource-prefix`";
                problems.warn(Problem::new(None, message).help(help));
                Ok("openshift.io".to_owned())
            }
            (None, None) => Ok("intel.com".to_owned()),
        }
    }
}

/// The words by which a message names a pool, and the pool's error.
type BadPool = (String, Problem);

fn read(
    file: Json,
    prefix: &str,
    problems: &mut Problems,
) -> Result<(Vec<Pool>, Vec<BadPool>), Problem> {
    let root = file.object(&[RESOURCE_LIST], problems)?;
    // The SR-IOV operator writes `null` for a node with no pools, so only a missing key is an
    // error.
    file.check_is_config(&[RESOURCE_LIST])?;
    if file.members()?.next().is_none() {
        return Err(file.problem(format!("`{RESOURCE_LIST}` is missing here")));
    }
    for member in &root.unknown_members {
        problems.warn(member.unknown("key", &[RESOURCE_LIST]).with_detail("it is left out"));
    }
    let (mut pools, mut bad_pools, mut names) = (Vec::new(), Vec::new(), BTreeSet::new());
    let items = root.get(RESOURCE_LIST).map(|list| list.items(problems)).unwrap_or_default();
    let mut entries = 0;
    for (index, item) in items.into_iter().enumerate() {
        // Too many entries in the TOML would stop every pool, and not only this one.
        let fit = |pool: Pool| match entries + pool.entries().count() <= MAX_RESOURCES {
            true => Ok(pool),
            false => {
                Err(item.problem(format!("a config may have {MAX_RESOURCES} entries at most")))
            }
        };
        match pool::read(item, prefix, problems).and_then(fit) {
            Ok(pool) => {
                entries += pool.entries().count();
                if !names.insert(pool.name.clone()) {
                    problems.warn(item.problem(format!(
                        "{} is here twice; it gets the devices of both",
                        pool.name
                    )));
                }
                pools.push(pool);
            }
            Err(problem) => {
                let name = item.0.member_in_any_case("resourceName").and_then(Node::scalar);
                let name = name.map(|name| format!("{:?}", abridge(name, 80)));
                bad_pools.push((name.unwrap_or(format!("number {}", index + 1)), problem));
            }
        }
    }
    Ok((pools, bad_pools))
}

/// Returns the TOML for `pools`. The backend reports only the types of device that some pool wants,
/// so a `match` has to name its type only if the file has several.
fn write(pools: &[Pool], use_cdi: bool, ignore: &[String]) -> String {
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
        for selectors in pool.entries() {
            let mut entry = entry(pool, selectors, &type_conditions);
            entry.extend(use_cdi.then(|| ("cdi".into(), Value::Boolean(true))));
            entry.extend((!ignore.is_empty()).then(|| ("ignore".into(), ignore.to_vec().into())));
            sections.push(section("[[resource]]", &entry));
        }
    }
    sections.join("\n")
}

fn entry(pool: &Pool, selectors: &[Selector], type_conditions: &Table) -> Table {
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
    entry
}
