//! `sharing.timeSlicing`.

use devplug_config::Problem;
use devplug_inventory::Entry;

use super::keys::Section;
use crate::json::Json;
use crate::problems::Problems;

#[derive(Debug, Default)]
pub(super) struct Sharing {
    pub(super) renames: bool,
    pub(super) allows_one: bool,
    pub(super) shares: Vec<Share>,
}

#[derive(Debug)]
pub(super) struct Share {
    /// Without `nvidia.com/`.
    pub(super) name: String,
    pub(super) replicas: u32,
}

impl Share {
    /// The MIG profile that its name stands for.
    pub(super) fn profile(&self) -> Option<String> {
        Some(self.name.strip_prefix("mig-")?.replacen("gb.", "gb+", 1))
    }
}

pub(super) fn read(
    value: Json,
    is_mixed: bool,
    problems: &mut Problems,
) -> Result<Sharing, Problem> {
    let object = Section::TimeSlicing.read(value, problems)?;
    let mut sharing = Sharing {
        renames: object.flag("renameByDefault", problems)?,
        allows_one: object.flag("failRequestsGreaterThanOne", problems)?,
        shares: Vec::new(),
    };
    for item in object.get("resources").map(|list| list.items(problems)).unwrap_or_default() {
        match share(item, problems) {
            Err(problem) => problems.errors.push(problem),
            Ok(share) if share.name != "gpu" && share.profile().is_none() => {
                problems
                    .warn(item.problem("the plugin has no resource of this name; it is left out"));
            }
            Ok(share) if share.name != "gpu" && !is_mixed => {
                let problem =
                    item.problem("only the MIG strategy `mixed` has this resource; it is left out");
                problems.warn(
                    problem.help("if the plugin's pod sets that, add `--env MIG_STRATEGY=mixed`"),
                );
            }
            Ok(share) => match sharing.shares.iter_mut().find(|other| other.name == share.name) {
                Some(other) => {
                    other.replicas = other.replicas.max(share.replicas);
                    problems
                        .warn(item.problem("this resource is here twice; the most replicas count"));
                }
                None => sharing.shares.push(share),
            },
        }
    }
    Ok(sharing)
}

fn share(item: Json, problems: &mut Problems) -> Result<Share, Problem> {
    let object = Section::Share.read(item, problems)?;
    let require =
        |key: &str| object.get(key).ok_or_else(|| item.problem(format!("`{key}` is missing here")));
    let (name, count) = (require("name")?.text(problems)?.trim(), require("replicas")?);
    let replicas = count.integer(problems)?;
    if !(1..=Entry::MAX_REPLICAS).contains(&replicas) {
        return Err(count.problem(format!("`replicas` must be from 1 to {}", Entry::MAX_REPLICAS)));
    }
    for (key, ours) in
        [("rename", "change the entry's `name`"), ("devices", "give the entry a `match`")]
    {
        let is_default =
            |value: &Json| value.0.as_string_lit().is_some_and(|text| text.value == "all");
        if let Some(value) = object.given(key).filter(|value| !is_default(value)) {
            let problem = value.problem(format!("the plugin discards `{key}`, so it is left out"));
            problems.warn(problem.help(format!("to have its effect, {ours}")));
        }
    }
    Ok(Share { name: name.strip_prefix("nvidia.com/").unwrap_or(name).to_owned(), replicas })
}
