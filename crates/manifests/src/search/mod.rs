//! This module finds a plugin's config in a file as people keep it in Git: the config itself,
//! manifests, Helm values or a GitOps release. If the file has several, `--key` chooses.

mod candidates;
mod maps;
mod release;
mod walk;

use std::collections::BTreeMap;

use devplug_config::Problem;
use devplug_sdk::text::abridge;

use self::candidates::Candidate;
use crate::installation::Installation;
use crate::plugin::Plugin;
use crate::problems::Problems;
use crate::sources::{SECOND_CONFIG, Sources};
use crate::tree::Node;

/// Returns the TOML for the config that `key` chooses, or for the only one. A map among whose
/// configs each node gets one counts as one config.
pub fn translate<P: Plugin>(
    plugin: &P,
    key: Option<&str>,
    sources: &mut Sources,
    problems: &mut Problems,
) -> Result<String, Problem> {
    let documents = sources.parse_file()?;
    let found = walk::walk(plugin, &documents, sources)?;
    let mut all = candidates::all(&found);
    // A config with a mistake may not look like one, and its error is the best explanation.
    let is_chosen = |one: &Candidate| key.is_none_or(|key| one.names().iter().any(|n| n == key));
    let texts = || found.texts.iter().map(Candidate::of_config);
    match &found.missing_values {
        Some(name) if all.is_empty() => return Err(candidates::missing_values(name)),
        _ if all.is_empty() => all.extend(texts()),
        _ if !all.iter().any(is_chosen) => all.extend(texts().filter(is_chosen)),
        _ => {}
    }
    match (&documents[..], &all[..], key) {
        ([], ..) => return Err(Problem::new(None, "the file is empty")),
        ([_], [], Some(_)) => return Err(nothing_found::<P>()),
        ([only], [], None) if !only.has_any(&["kind"]) => {
            return plugin.translate(Some(only), &Installation::default(), sources, problems);
        }
        (_, [], _) => return Err(nothing_found::<P>()),
        (_, _, Some(key)) if !all.iter().any(is_chosen) => {
            let names = names(&all);
            let names = Vec::from_iter(names.iter().map(String::as_str));
            return Err(Problem::unknown(0..0, "key", key, &names).without_span());
        }
        _ => all.retain(is_chosen),
    }
    if let Some(plugin) = plugin.by_node() {
        all = maps::join(plugin, all, key);
    }
    let with_others = format!("choose another with `--key` among {}", list(&names(&all)));
    let before = all.len();
    keep_defaults(&mut all);
    let (toml, mut own) = translate_one(plugin, &all[0], sources);
    for other in &all[1..] {
        if !other.owner.is_named || translate_one(plugin, other, sources).0 != toml {
            return Err(ambiguity(&all));
        }
    }
    if let Some(key) = all[0].key().filter(|_| all.len() < before) {
        let message = format!("there are several configs, and this is the default one, {key:?}");
        own.warnings.insert(0, Problem::new(None, message).help(with_others));
    }
    *problems = own;
    Ok(toml.unwrap_or_default())
}

/// Returns the candidate's TOML unless it has errors, and its problems.
fn translate_one(
    plugin: &impl Plugin,
    candidate: &Candidate,
    sources: &mut Sources,
) -> (Option<String>, Problems) {
    let (mut problems, bare) = (candidate.problems.clone(), Installation::default());
    let installation = candidate.installation.unwrap_or(&bare);
    problems.warnings.extend(installation.warnings.iter().cloned());
    problems.errors.extend(installation.errors.iter().cloned());
    if !problems.errors.is_empty() {
        return (None, problems);
    }
    let mut translate = || {
        if let Some(plugin) = plugin.by_node().filter(|_| !candidate.map.is_empty()) {
            sources.count(candidate.map.iter().map(|(_, node)| node.size()).sum())?;
            let installation = candidate.installation;
            return plugin.translate_map(&candidate.map, installation, sources, &mut problems);
        }
        let config = candidate.config.map(|one| sources.document(one.node, one.key)).transpose()?;
        sources.count(config.as_ref().map_or(0, Node::size))?;
        plugin.translate(config.as_ref(), installation, sources, &mut problems)
    };
    let toml = translate().map_err(|problem| problems.errors.push(problem)).ok();
    (toml.filter(|_| problems.errors.is_empty()), problems)
}

/// Of each installation's configs, keeps only the default one, if that is among them.
fn keep_defaults(all: &mut Vec<Candidate>) {
    let is_default = |one: &Candidate| {
        one.key().is_some() && one.key() == one.installation.and_then(|i| i.default_key.as_deref())
    };
    let decided =
        Vec::from_iter(all.iter().filter(|c| is_default(c)).filter_map(|c| c.installation));
    all.retain(|one| {
        let is_same =
            |other: &&Installation| one.installation.is_some_and(|own| std::ptr::eq(own, *other));
        is_default(one) || !decided.iter().any(is_same)
    });
}

/// Returns the shortest name of each candidate that chooses it alone.
fn names(all: &[Candidate]) -> Vec<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    all.iter().flat_map(Candidate::names).for_each(|name| *counts.entry(name).or_default() += 1);
    all.iter().filter_map(|one| one.names().into_iter().find(|name| counts[name] == 1)).collect()
}

fn list(names: &[String]) -> String {
    abridge(&names.join(", "), 1000).escape_debug().to_string()
}

fn ambiguity(all: &[Candidate]) -> Problem {
    let names = names(all);
    let help = match names.len() == all.len() {
        true => format!("choose with `--key` among {}", list(&names)),
        false => "put the right one in a file of its own".to_owned(),
    };
    let second = all[1].owner;
    match second.is_named || second.start == all[0].owner.start {
        true => Problem::new(None, "this file contains different configs").help(help),
        false => Problem::new(Some(second.start..second.start + 1), SECOND_CONFIG).help(help),
    }
}

fn nothing_found<P: Plugin>() -> Problem {
    Problem::new(None, "this file has no config of the plugin").help(format!(
        "import {}; for a kustomization or a chart, import what `kustomize build` or `helm \
         template` prints",
        P::FILES
    ))
}
