//! This module gives each installation in a file its configs. Each pair is a candidate for the
//! import.

use devplug_config::Problem;
use devplug_sdk::text::abridge;

use super::walk::{Config, Found};
use crate::installation::Installation;
use crate::place::Owner;
use crate::problems::Problems;
use crate::tree::Node;

/// A config with its key.
#[derive(Clone, Copy)]
pub(super) struct Keyed<'a> {
    pub(super) key: &'a str,
    pub(super) node: &'a Node,
    /// The data of its ConfigMap, if it is in one.
    pub(super) map: Option<&'a Node>,
}

impl<'a> From<&'a Config> for Keyed<'a> {
    fn from(config: &'a Config) -> Self {
        Self { key: &config.key, node: &config.node, map: config.map.as_ref() }
    }
}

pub(super) struct Candidate<'a> {
    pub(super) installation: Option<&'a Installation>,
    /// The object or release of the installation, or else that of the config.
    pub(super) owner: &'a Owner,
    pub(super) config: Option<Keyed<'a>>,
    /// The configs among which each node gets one, if the candidate stands for all of them.
    pub(super) map: Vec<(&'a str, &'a Node)>,
    /// The problems of pairing the two.
    pub(super) problems: Problems,
}

impl<'a> Candidate<'a> {
    pub(super) fn of_config(config: &'a Config) -> Self {
        let (owner, config) = (&config.owner, Some(config.into()));
        Self { installation: None, owner, config, map: Vec::new(), problems: Problems::default() }
    }

    pub(super) fn key(&self) -> Option<&'a str> {
        self.config.map(|config| config.key).filter(|key| !key.is_empty())
    }

    /// Returns the names of its object or release, and of its installation.
    pub(super) fn outer_names(&self) -> impl Iterator<Item = &'a String> + Clone {
        let owner = Some(&self.owner.name).filter(|name| !name.is_empty());
        owner.into_iter().chain(self.installation.and_then(|one| one.name.as_ref()))
    }

    /// Returns the names by which `--key` can choose the candidate, from the shortest.
    pub(super) fn names(&self) -> Vec<String> {
        let names = self.outer_names();
        let with_key = names.clone().filter_map(|name| Some(format!("{name}/{}", self.key()?)));
        self.key().map(str::to_owned).into_iter().chain(names.cloned()).chain(with_key).collect()
    }
}

pub(super) fn all(found: &Found) -> Vec<Candidate<'_>> {
    if found.installations.is_empty() {
        return found.configs.iter().map(Candidate::of_config).collect();
    }
    let is_taken = |config: &&Config| {
        found.installations.iter().any(|(installation, owner)| {
            owner.start == config.owner.start || refers_to(installation, config)
        })
    };
    let unclaimed = Vec::from_iter(found.configs.iter().filter(|config| !is_taken(config)));
    let mut candidates = Vec::new();
    let is_any_on = found.installations.iter().any(|(one, _)| one.turned_off.is_none());
    for (installation, owner) in &found.installations {
        let mut problems = Problems::default();
        match &installation.turned_off {
            Some(_) if is_any_on => continue,
            Some(setting) => problems.warn(
                setting.problem("the plugin is turned off here; its settings count all the same"),
            ),
            None => {}
        }
        if let Some(patch) = &owner.patch {
            let problem =
                patch.problem("this may change the plugin's settings, and is not applied");
            problems.warn(problem.help("import the DaemonSet as `kubectl get -o yaml` prints it"));
        }
        let configs = configs_of(installation, owner, found, &unclaimed, &mut problems);
        if let Some(name) = owner.missing_values.first() {
            let is_all_missing = owner.has_no_values;
            let list = if is_all_missing { &mut problems.errors } else { &mut problems.warnings };
            list.push(missing_values(name));
        }
        let configs =
            if configs.is_empty() { vec![None] } else { configs.into_iter().map(Some).collect() };
        candidates.extend(configs.into_iter().map(|config| Candidate {
            installation: Some(installation),
            owner,
            config,
            map: Vec::new(),
            problems: problems.clone(),
        }));
    }
    candidates
}

fn refers_to(installation: &Installation, config: &Config) -> bool {
    installation.config_maps.iter().any(|name| name.scalar() == Some(&config.owner.name))
}

/// Returns the configs that an installation contains or refers to. If there are none, other configs
/// in the file are taken, because whoever put them there most likely means them.
fn configs_of<'a>(
    installation: &'a Installation,
    owner: &Owner,
    found: &'a Found,
    unclaimed: &[&'a Config],
    problems: &mut Problems,
) -> Vec<Keyed<'a>> {
    if !installation.configs.is_empty() {
        return installation
            .configs
            .iter()
            .map(|(key, node)| Keyed { key, node, map: None })
            .collect();
    }
    let keyed = |configs: Vec<&'a Config>| configs.into_iter().map(Keyed::from).collect();
    let is_beside = |config: &&Config| config.owner.start == owner.start;
    let is_referred = |config: &&Config| refers_to(installation, config) && !is_beside(config);
    let beside = Vec::from_iter(found.configs.iter().filter(is_beside));
    let mut own = Vec::from_iter(found.configs.iter().filter(is_referred));
    if own.is_empty() && installation.mounts_configs {
        own.clone_from(&beside);
    }
    if !own.is_empty() || installation.is_complete {
        return keyed(own);
    }
    let others = if beside.is_empty() { unclaimed.to_vec() } else { beside };
    if let Some(first) = others.first() {
        let message =
            "nothing in this file makes the plugin read this config; it counts all the same";
        problems.warn(first.node.problem(message));
        return keyed(others);
    }
    let texts = Vec::from_iter(found.texts.iter().filter(is_referred));
    let is_missing =
        |name: &&Node| texts.iter().all(|text| name.scalar() != Some(&text.owner.name));
    match installation.config_maps.iter().find(is_missing) {
        Some(name) => {
            problems.errors.push(missing_config_map(name));
            Vec::new()
        }
        None => keyed(texts),
    }
}

fn quoted(name: &Node) -> String {
    format!("{:?}", abridge(name.scalar().unwrap_or_default(), 253))
}

fn missing_config_map(name: &Node) -> Problem {
    name.problem(format!(
        "the config is in the ConfigMap {}, which is not in this file",
        quoted(name)
    ))
    .help(
        "import both together, as in `(cat FILE; echo ---; kubectl get configmap NAME -o yaml) \
             | devplugd import PLUGIN -`; the file that the ConfigMap is made from will do too",
    )
}

pub(super) fn missing_values(name: &Node) -> Problem {
    name.problem(format!("the release has values in {}, which is not in this file", quoted(name)))
        .help(
            "import those values, or all of them as `helm get values RELEASE -o yaml` prints them",
        )
}
