//! This module translates a map of configs, among which a node's label chooses, into one config
//! whose entries have node selectors.

use std::collections::BTreeSet;

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::plugin::ByNode;
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::tree::{Node, Value};
use toml::Table;

use super::flags::Environment;
use super::keys::FLAGS;
use super::settings::Settings;
use super::sidecar::{Sidecar, Unlabelled, is_label_value};
use super::write;
use super::write_map::{self, quoted};

/// A text that has one of these keys is meant to be a config, whatever else is wrong with it.
const TELLING_KEYS: [&str; 7] =
    ["version", "flags", "sharing", "imex", "timeslicing", "replicas", "migstrategy"];

/// One key of the map.
struct Config<'a> {
    key: &'a str,
    /// An empty text has no tree.
    tree: Option<Node>,
    settings: Settings,
}

impl ByNode for Environment {
    fn chooses_among(&self, map: &[(&str, &Node)], installation: Option<&Installation>) -> bool {
        installation.is_none_or(|installation| installation.sidecar.is_some())
            && map.iter().filter(|(_, node)| may_be_config(node)).count() > 1
    }

    fn translate_map(
        &self,
        map: &[(&str, &Node)],
        installation: Option<&Installation>,
        sources: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let sidecar = installation.and_then(|installation| installation.sidecar.as_deref());
        let sidecar = Sidecar { installation: sidecar, environment: self };
        let unlabelled = sidecar.unlabelled(&Vec::from_iter(map.iter().map(|(key, _)| *key)));
        let default = unlabelled.as_ref().ok().copied();

        // A mistake in the variables is reported once, and not as one of each config.
        let bare = Installation::default();
        let installation = installation.unwrap_or(&bare);
        let mut of_variables = Problems::default();
        let empty = Settings::read(None, installation, self, &mut of_variables)?;
        problems.errors.extend(of_variables.errors);
        if !problems.errors.is_empty() {
            return Ok(String::new());
        }

        let mut configs = Vec::new();
        for (key, node) in map {
            let is_default = default == Some(Unlabelled::Config(key));
            match why_left_out(key, node).filter(|_| !is_default) {
                Some(problem) => problems.warn(problem),
                None => configs.extend(read(key, node, installation, self, sources, problems)),
            }
        }
        let mut seen = BTreeSet::new();
        problems.warnings.retain(|problem| {
            seen.insert((problem.span().map(|span| span.start), problem.message().to_owned()))
        });
        if !problems.errors.is_empty() {
            return Ok(String::new());
        }

        if configs.is_empty() {
            let problem = Problem::new(None, "no config has a key that can be a label's value");
            return Err(problem.help("choose one with `--key`"));
        }

        let mut texts = BTreeSet::from_iter(configs.iter().map(|one| write::write(&one.settings)));
        let takes_empty = default == Some(Unlabelled::Empty);
        texts.extend((takes_empty && !sidecar.is_unknown()).then(|| write::write(&empty)));
        if let (1, Some(text)) = (texts.len(), texts.pop_first()) {
            let message = "all configs have the same effect, so the result is for every node";
            problems.warn(Problem::new(None, message));
            return Ok(text);
        }

        let (label, unlabelled) = (sidecar.label()?, unlabelled?);
        let backend = common_backend(&configs, problems);
        if takes_empty && !has_settings_of(&backend, &empty) {
            let message = "nodes without the label get the configs' settings in \
                           `[backend.nvidia]` too, because all nodes share that table";
            problems.warn(Problem::new(None, message));
        }
        problems.warnings.extend(explain_unlabelled(label, unlabelled, sidecar.is_unknown()));
        problems.warn(explain_cluster(label));
        let configs = Vec::from_iter(configs.iter().map(|one| (one.key, &one.settings)));
        Ok(write_map::write(label, &backend, &configs, unlabelled, &empty))
    }
}

fn is_blank(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .all(|line| ["", "---", "{}"].contains(&line) || line.starts_with('#'))
}

/// Returns whether the value of a key is meant for the plugin. A ConfigMap may have other files.
fn may_be_config(node: &Node) -> bool {
    let Value::Text(text) = &node.value else { return node.is_map() };
    let text = text.to_lowercase();
    let has_key = |key: &str| {
        let mut parts = text.rsplit(':').skip(1);
        parts.any(|part| part.trim_end_matches(['"', '\'', ' ']).ends_with(key))
    };
    // The config of the operator's MIG manager has a version too.
    is_blank(&text) || (TELLING_KEYS.into_iter().any(has_key) && !has_key("mig-configs"))
}

fn why_left_out(key: &str, node: &Node) -> Option<Problem> {
    let name = quoted(key);
    if !may_be_config(node) {
        return Some(node.problem(format!("{name} is no config of the plugin, so it is left out")));
    }
    (!is_label_value(key)).then(|| {
        node.problem(format!("no label can have the value {name}, so this config is left out")).help(
            "a label's value has up to 63 letters and digits, with `-`, `_` or `.` between them",
        )
    })
}

/// Reads one key of the map, or adds its errors.
fn read<'a>(
    key: &'a str,
    node: &Node,
    installation: &Installation,
    environment: &Environment,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Option<Config<'a>> {
    let mut own = Problems::default();
    let mut read = || {
        let has_tree = !node.scalar().is_some_and(is_blank);
        let tree = has_tree.then(|| sources.document(node, key)).transpose()?;
        let settings = Settings::read(tree.as_ref(), installation, environment, &mut own)?;
        Ok(Config { key, tree, settings })
    };
    let config = read().map_err(|problem| own.errors.push(problem)).ok();
    let detail = format!("it is in the config {}", quoted(key));
    problems.errors.extend(own.errors.into_iter().map(|problem| problem.with_detail(&detail)));
    problems.warnings.extend(own.warnings);
    config
}

/// Returns whether `backend` is right for `settings` that do not use MPS.
fn has_settings_of(backend: &Table, settings: &Settings) -> bool {
    backend.iter().filter(|(key, _)| *key != "mps_root").eq(&write::backend(&settings.flags, false))
}

/// Returns the one `[backend.nvidia]` of all configs, or adds an error for each flag in which they
/// differ. To take one config's value would break the nodes of another.
fn common_backend(configs: &[Config], problems: &mut Problems) -> Table {
    // Only the configs that use MPS have a say in its directory.
    let with_mps = configs.iter().find(|config| config.settings.sharing.is_mps);
    let Some(first) = with_mps.or(configs.first()) else { return Table::new() };
    let mut reported = BTreeSet::new();
    for other in configs {
        let is_mps = other.settings.sharing.is_mps;
        let flags = [first, other].map(|config| &config.settings.flags);
        if write::backend(flags[0], is_mps) == write::backend(flags[1], is_mps) {
            continue;
        }
        for (_, flag, variables, _) in FLAGS {
            let counts = write::BACKEND_FLAGS.contains(&flag) && (is_mps || flag != "mpsRoot");
            if counts && flags[0].get(flag) != flags[1].get(flag) && reported.insert(flag) {
                problems.errors.push(difference(flag, variables[0], [first, other]));
            }
        }
    }
    write::backend(&first.settings.flags, first.settings.sharing.is_mps)
}

fn difference(flag: &str, variable: &str, configs: [&Config; 2]) -> Problem {
    let [first, second] = configs.map(|config| {
        let value = config.settings.flags.get(flag).map_or("not set".to_owned(), quoted);
        format!("{value} in the config {}", quoted(config.key))
    });
    let span = configs.iter().rev().find_map(|config| {
        let flags = config.tree.as_ref()?.member_in_any_case("flags")?;
        let in_plugin = || flags.member_in_any_case("plugin")?.member_in_any_case(flag);
        Some(flags.member_in_any_case(flag).or_else(in_plugin)?.span.clone())
    });
    let message =
        format!("`{flag}` is {first} and {second}, but all nodes share one `[backend.nvidia]`");
    Problem::new(span, message).help(format!(
        "give all nodes one value with `--env {variable}=VALUE`, or import each config with \
         `--key` for a group of nodes"
    ))
}

fn explain_unlabelled(label: &str, unlabelled: Unlabelled, is_guess: bool) -> Option<Problem> {
    let outcome = match unlabelled {
        Unlabelled::Nothing => "no GPUs, as with the plugin".to_owned(),
        _ if !is_guess => return None,
        Unlabelled::Config(key) => format!("the config {}", quoted(key)),
        Unlabelled::Empty => "the plugin's defaults".to_owned(),
    };
    let message =
        format!("this file names no default config, so nodes without `{label}` get {outcome}");
    Some(Problem::new(None, message).help(
        "add `--env DEFAULT_CONFIG=KEY` for one of the configs, or `--env \
         FALLBACK_STRATEGIES=empty` for the plugin's defaults",
    ))
}

fn explain_cluster(label: &str) -> Problem {
    let message = format!(
        "the result follows the node label `{label}`, so it has `[cluster]`, which needs access \
         to the API server and also writes GPU Feature Discovery's labels"
    );
    Problem::new(None, message).help(
        "turn GPU Feature Discovery off, or set `labels = false` in `[cluster]`; `--key` imports \
         one config without `[cluster]`",
    )
}
