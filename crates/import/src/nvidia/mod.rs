//! This module translates the config of NVIDIA's device plugin.

mod flags;
mod keys;
mod time_slicing;
mod write;

use std::path::Path;

use devplug_config::Problem;

pub use self::flags::Environment;
use self::flags::Flags;
use self::keys::Section;
use crate::json::{Json, Object};
use crate::problems::Problems;
use crate::yaml;

/// Returns the TOML for `text`, which came from `path`.
pub(crate) fn to_toml(
    text: &str,
    path: &Path,
    environment: &Environment,
    problems: &mut Problems,
) -> Result<String, Problem> {
    // Only `/dev/null` selects the defaults. Any other empty file is more likely the result of a
    // failed export.
    if path == Path::new("/dev/null") {
        return translate(None, environment, problems);
    }
    let tree = yaml::parse(text)?;
    translate(Some(&read_root(Json(&tree), problems)?), environment, problems)
}

fn read_root<'a>(file: Json<'a>, problems: &mut Problems) -> Result<Object<'a>, Problem> {
    let keys = Section::Root.keys();
    let mut members = file
        .members()
        .map_err(|problem| problem.with_detail("this is not the plugin's config"))?
        .peekable();
    if let Some(first) = members.peek().copied()
        && !members.any(|member| keys.iter().any(|key| member.is(key)))
    {
        return Err(first.unknown("key", &keys).with_detail("this is not the plugin's config"));
    }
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
    environment: &Environment,
    problems: &mut Problems,
) -> Result<String, Problem> {
    let mut flags = Flags::default();
    let top = Section::Flags.read_nested(root, "flags", problems)?;
    let plugin = Section::Plugin.read_nested(top.as_ref(), "plugin", problems)?;
    for (section, object) in [(Section::Flags, top), (Section::Plugin, plugin)] {
        object.inspect(|object| flags.read(section, object, problems));
    }
    flags.override_with(environment, problems);
    if flags.has("deviceDiscoveryStrategy", "tegra") {
        problems.unsupported(Problem::new(None, "this asks for Tegra discovery"));
    }

    let has_settings =
        |value: &Json| value.members().is_ok_and(|mut all| all.any(|m| !m.value().is_zero()));
    if let Some(resources) = root.and_then(|root| root.get("resources")).filter(has_settings) {
        let problem = resources.problem("the plugin discards `resources`, so it is left out");
        problems.warn(problem.help("to name GPUs by their model, add an entry with `match.model`"));
    }
    if let Some(channels) = Section::Imex
        .read_nested(root, "imex", problems)?
        .and_then(|imex| imex.get_non_zero("channelIDs"))
    {
        problems.unsupported(channels.problem("this asks for IMEX"));
    }
    let sharing = Section::Sharing.read_nested(root, "sharing", problems)?;
    let strategy = |key: &str| sharing.as_ref().and_then(|sharing| sharing.get(key));
    if let Some(mps) = strategy("mps").filter(has_settings) {
        let help = "its GPUs are offered whole; `replicas` shares them, with no limit on memory or threads";
        problems.unsupported(mps.problem("this asks for MPS").help(help));
    }
    let is_mixed = flags.has("migStrategy", "mixed");
    let time_slicing = strategy("timeSlicing")
        .map(|value| time_slicing::read(value, is_mixed, problems))
        .transpose()?;
    Ok(write::write(&flags, &time_slicing.unwrap_or_default()))
}
