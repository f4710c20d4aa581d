//! This module translates the config of NVIDIA's device plugin.

mod flags;
mod installations;
mod keys;
mod sharing;
mod write;

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::{Json, Member, Object};
use devplug_manifests::place::Place;
use devplug_manifests::plugin::Plugin;
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::syntax::Syntax;
use devplug_manifests::tree::Node;

pub use self::flags::Environment;
use self::flags::Flags;
use self::keys::Section;

impl Plugin for Environment {
    const SYNTAX: Syntax = Syntax::Yaml;
    const FILES: &str = "the plugin's config file, ConfigMap, DaemonSet or Helm values, or the GPU \
                         operator's values or ClusterPolicy";

    fn is_config(&self, place: &Place) -> bool {
        let map = place.node;
        let get = |key: &str| map.member_in_any_case(key);
        let has_section = |key: &str, section: Section| {
            let members = get(key).and_then(|value| Json(value).members().ok());
            members.into_iter().flatten().any(|m| section.keys().iter().any(|key| m.is(key)))
        };
        let is_known = |member: Member| Section::Root.keys().iter().any(|key| member.is(key));
        let has_only_known_keys = || Json(map).members().into_iter().flatten().all(is_known);
        let is_v1 = get("version").and_then(Node::scalar) == Some("v1");
        // The config of the operator's MIG manager has the same version, and so do many labels.
        let is_plain = match place.parent {
            None if is_v1 => !map.has_any(&["mig-configs"]),
            None => {
                !map.has_any(&["resources"]) && !map.pairs().is_empty() && has_only_known_keys()
            }
            Some(parent) => is_v1 && ["data", "map"].contains(&parent.key) && has_only_known_keys(),
        };
        let is_values = map.has_any(&["config.map", "config.name", "devicePlugin"])
            || (place.may_be_values && place.owner.chart.is_some());
        let has_settings =
            has_section("flags", Section::Flags) || has_section("sharing", Section::Sharing);
        !is_values && (is_plain || has_settings)
    }

    fn resembles_config(&self, text: &str) -> bool {
        ["timeslicing", "migstrategy"].iter().any(|word| text.contains(word))
    }

    fn by_settings(&self, place: &Place) -> Option<Installation> {
        installations::by_settings(place)
    }

    fn by_name(&self, place: &Place) -> Option<Installation> {
        installations::by_name(place)
    }

    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        _: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        let root = config.map(|config| read_root(Json(config), problems)).transpose()?;
        translate(root.as_ref(), installation, self, problems)
    }
}

fn read_root<'a>(file: Json<'a>, problems: &mut Problems) -> Result<Object<'a>, Problem> {
    file.check_is_config(&Section::Root.keys())?;
    let root = Section::Root.read(file, problems)?;
    match root.get_non_zero("version") {
        Some(version) if version.text(problems)? != "v1" => {
            Err(version.problem("only `version: v1` can be read"))
        }
        _ => Ok(root),
    }
}

fn translate(
    root: Option<&Object>,
    installation: &Installation,
    environment: &Environment,
    problems: &mut Problems,
) -> Result<String, Problem> {
    let mut flags = Flags::default();
    let top = Section::Flags.read_nested(root, "flags", problems)?;
    let plugin = Section::Plugin.read_nested(top.as_ref(), "plugin", problems)?;
    let imex = Section::Imex.read_nested(root, "imex", problems)?;
    for (section, object) in
        [(Section::Flags, top), (Section::Plugin, plugin), (Section::Imex, imex)]
    {
        object.inspect(|object| flags.read(section, object, problems));
    }
    flags.override_with_installation(installation, environment, problems);
    flags.override_with(environment, problems);

    let has_settings =
        |value: &Json| value.members().is_ok_and(|mut all| all.any(|m| !m.value().is_zero()));
    if let Some(resources) = root.and_then(|root| root.get("resources")).filter(has_settings) {
        let problem = resources.problem("the plugin discards `resources`, so it is left out");
        problems.warn(problem.help("to name GPUs by their model, add an entry with `match.model`"));
    }
    let sharing = Section::Sharing.read_nested(root, "sharing", problems)?;
    let strategy = |key: &str| sharing.as_ref().and_then(|sharing| sharing.get(key));
    let (mps, time_slicing) = (strategy("mps").filter(has_settings), strategy("timeSlicing"));
    if let Some(unused) = time_slicing.filter(|value| mps.is_some() && has_settings(value)) {
        problems.warn(
            unused.problem("the plugin ignores `timeSlicing` beside `mps`, so it is left out"),
        );
    }
    let is_mixed = flags.has("migStrategy", "mixed");
    let read = |value| sharing::read(value, mps.is_some(), is_mixed, problems);
    Ok(write::write(&flags, &mps.or(time_slicing).map(read).transpose()?.unwrap_or_default()))
}
