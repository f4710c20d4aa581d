//! This module finds the domain of the plugin's resources. Its default changed in version 0.2.0.

use devplug_config::Problem;
use devplug_manifests::installation::{Installation, version};
use devplug_manifests::tree::Node;

use crate::domain::parse_domain;

/// Returns the domain that was `given` to the import. Without one, the plugin's own order applies:
/// its flag, its environment variable, the value `in_file`, and its default.
pub(super) fn choose(
    given: Option<&str>,
    installation: &Installation,
    in_file: Option<&Node>,
) -> Result<String, Problem> {
    if let Some(given) = given {
        return Ok(given.to_owned());
    }
    let variable = installation.variable("DOMAIN").filter(|value| value.scalar() != Some(""));
    if let Some(value) = installation.flag("domain").or(variable).or(in_file) {
        let text = value.scalar().ok_or("its value is not in this file".to_owned());
        return text.and_then(parse_domain).map_err(|rule| {
            value.problem(format!("this cannot be the domain: {rule}")).help(HELP)
        });
    }
    // A config file that is not here may have a domain.
    let has_other_file = installation.flag("config").is_some() && installation.is_complete;
    match installation.image.as_deref().and_then(image_version).filter(|_| !has_other_file) {
        Some(version) if version < (0, 2) => Ok("squat.ai".to_owned()),
        Some(_) => Ok("devic.es".to_owned()),
        None => Err(Problem::new(
            None,
            "this file does not tell the domain, and the plugin's default differs by version: it \
             is squat.ai up to 0.1.0, and devic.es from 0.2.0",
        )
        .help(HELP)),
    }
}

const HELP: &str =
    "pass `--domain` with the one that your pods ask for; `kubectl describe node` shows it too";

/// Returns the version in an image's tag, which may start with an architecture.
fn image_version(image: &str) -> Option<(u32, u32)> {
    let (_, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    version(tag).or_else(|| version(tag.split_once('-')?.1))
}
