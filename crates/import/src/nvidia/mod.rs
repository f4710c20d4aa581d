//! This module translates the config of NVIDIA's device plugin.

mod flags;
mod installations;
mod keys;
mod map;
mod settings;
mod sharing;
mod sidecar;
mod write;
mod write_map;

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::{Json, Member};
use devplug_manifests::place::Place;
use devplug_manifests::plugin::{ByNode, Plugin};
use devplug_manifests::problems::Problems;
use devplug_manifests::sources::Sources;
use devplug_manifests::syntax::Syntax;
use devplug_manifests::tree::Node;

pub use self::flags::Environment;
use self::keys::Section;
use self::settings::Settings;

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

    fn by_node(&self) -> Option<&dyn ByNode> {
        Some(self)
    }

    fn translate(
        &self,
        config: Option<&Node>,
        installation: &Installation,
        _: &mut Sources,
        problems: &mut Problems,
    ) -> Result<String, Problem> {
        Ok(write::write(&Settings::read(config, installation, self, problems)?))
    }
}
