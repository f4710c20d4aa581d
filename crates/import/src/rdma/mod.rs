//! This module translates the `config.json` of the RDMA shared device plugin. Each item of its
//! `configList` is a "pool" in its words, and becomes one bundle of the rdma backend.

mod installations;
mod pool;

use std::collections::BTreeSet;

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::Json;
use devplug_manifests::place::Place;
use devplug_manifests::plugin::Plugin;
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::syntax::Syntax;
use devplug_manifests::tree::Node;
use toml::Table;

use self::pool::{CONFIG_LIST, Pool};
use crate::toml_text::section;

/// devplugd follows the kernel's events, so the interval has no counterpart.
const KEYS: [&str; 2] = [CONFIG_LIST, "periodicUpdateInterval"];

pub(crate) struct RdmaPlugin;

impl Plugin for RdmaPlugin {
    const SYNTAX: Syntax = Syntax::Json;
    const FILES: &str = "the plugin's config.json or ConfigMap, or the values or NicClusterPolicy \
                         of NVIDIA's network operator";

    fn is_config(&self, place: &Place) -> bool {
        place.node.member_in_any_case(CONFIG_LIST).is_some()
    }

    fn resembles_config(&self, text: &str) -> bool {
        text.contains("configlist")
    }

    fn by_settings(&self, place: &Place) -> Option<Installation> {
        installations::by_settings(place)
    }

    fn by_name(&self, _: &Place) -> Option<Installation> {
        None
    }

    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        _: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let file = Json(config.ok_or_else(|| {
            Problem::new(None, format!("this file has no `{CONFIG_LIST}`"))
                .help(format!("import {}", Self::FILES))
        })?);
        file.check_is_config(&KEYS)?;
        let list = pool::read_object(file, &KEYS, problems)?.get_non_zero(CONFIG_LIST);
        let list = list.ok_or_else(|| file.problem(format!("`{CONFIG_LIST}` has no pool")))?;
        let use_cdi = installation.flag("use-cdi").and_then(Node::scalar);
        let use_cdi = matches!(use_cdi, Some("true" | "True" | "t" | "1"));

        let (mut bundles, mut entries, mut names) = (Vec::new(), Vec::new(), BTreeSet::new());
        for item in list.items(problems) {
            match Pool::read(item, problems) {
                Ok(pool) if !names.insert(pool.name.clone()) => {
                    problems
                        .errors
                        .push(item.problem(format!("the name {} is here twice", pool.name)));
                }
                Ok(pool) if pool.replicas == 0 => problems.warn(item.problem(
                    "without `rdmaHcaMax` the plugin offers nothing, so this pool is left out",
                )),
                Ok(pool) => {
                    bundles.push(section("[[backend.rdma.bundle]]", &pool.table()));
                    entries.push(section("[[resource]]", &pool.entry(use_cdi)));
                }
                Err(problem) => problems.errors.push(problem),
            }
        }
        Ok([vec![section("[backend.rdma]", &Table::new())], bundles, entries].concat().join("\n"))
    }
}
