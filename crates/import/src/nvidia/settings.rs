//! This module reads what one config and the plugin's environment variables come to together.

use devplug_config::Problem;
use devplug_manifests::installation::Installation;
use devplug_manifests::json::{Json, Object};
use devplug_manifests::problems::Problems;
use devplug_manifests::tree::Node;

use super::flags::{Environment, Flags};
use super::keys::Section;
use super::sharing::{self, Sharing};

pub(super) struct Settings {
    pub(super) flags: Flags,
    pub(super) sharing: Sharing,
}

impl Settings {
    pub(super) fn read(
        config: Option<&Node>,
        installation: &Installation,
        environment: &Environment,
        problems: &mut Problems,
    ) -> Result<Self, Problem> {
        let root = config.map(|config| read_root(Json(config), problems)).transpose()?;
        let root = root.as_ref();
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
            problems
                .warn(problem.help("to name GPUs by their model, add an entry with `match.model`"));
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
        Ok(Self { flags, sharing: mps.or(time_slicing).map(read).transpose()?.unwrap_or_default() })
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
