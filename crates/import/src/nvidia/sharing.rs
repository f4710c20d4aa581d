//! This module reads `sharing.timeSlicing` or `sharing.mps` in the config of NVIDIA's plugin.

use devplug_config::Problem;
use devplug_inventory::max_replicas;
use devplug_manifests::json::Json;
use devplug_manifests::problems::Problems;

use super::keys::Section;

/// The length of the ID of a GPU or a MIG device.
const UUID_LEN: usize = 40;
const MAX_MPS_CLIENTS: u32 = 48;

#[derive(Debug, Default)]
pub(super) struct Sharing {
    pub(super) is_mps: bool,
    pub(super) rename_by_default: bool,
    pub(super) fail_requests_greater_than_one: bool,
    pub(super) resources: Vec<SharedResource>,
}

/// One item of `resources`.
#[derive(Debug)]
pub(super) struct SharedResource {
    /// The resource's name without the prefix `nvidia.com/`.
    pub(super) name: String,
    pub(super) replicas: u32,
}

impl SharedResource {
    /// Returns the MIG profile that the resource's name stands for, if there is one.
    pub(super) fn profile(&self) -> Option<String> {
        Some(self.name.strip_prefix("mig-")?.replacen("gb.", "gb+", 1))
    }
}

/// Reads the section. `is_mixed` says whether the plugin's MIG strategy is `mixed`.
pub(super) fn read(
    value: Json,
    is_mps: bool,
    is_mixed: bool,
    problems: &mut Problems,
) -> Result<Sharing, Problem> {
    let object = Section::Strategy.read(value, problems)?;
    let limit = "failRequestsGreaterThanOne";
    let mut sharing = Sharing {
        is_mps,
        rename_by_default: object.flag("renameByDefault", problems)?,
        fail_requests_greater_than_one: object.flag(limit, problems)?
            || (is_mps && object.get(limit).is_none()),
        resources: Vec::new(),
    };
    for item in object.get("resources").map(|list| list.items(problems)).unwrap_or_default() {
        match read_resource(item, problems) {
            Err(problem) => problems.errors.push(problem),
            Ok(shared) if shared.name != "gpu" && shared.profile().is_none() => {
                problems
                    .warn(item.problem("the plugin has no resource of this name; it is left out"));
            }
            Ok(shared) if is_mps && shared.name != "gpu" => {
                problems.warn(item.problem("MPS cannot share MIG devices; this is left out"));
            }
            Ok(shared) if is_mps && shared.replicas > MAX_MPS_CLIENTS => {
                let message = format!("MPS serves {MAX_MPS_CLIENTS} clients of a GPU at most");
                problems.errors.push(item.problem(message));
            }
            Ok(shared) if shared.name != "gpu" && !is_mixed => {
                let problem =
                    item.problem("only the MIG strategy `mixed` has this resource; it is left out");
                problems.warn(
                    problem.help("if the plugin's pod sets that, add `--env MIG_STRATEGY=mixed`"),
                );
            }
            Ok(shared) => {
                match sharing.resources.iter_mut().find(|other| other.name == shared.name) {
                    Some(other) => {
                        other.replicas = other.replicas.max(shared.replicas);
                        problems.warn(
                            item.problem("this resource is here twice; the most replicas count"),
                        );
                    }
                    None => sharing.resources.push(shared),
                }
            }
        }
    }
    Ok(sharing)
}

fn read_resource(item: Json, problems: &mut Problems) -> Result<SharedResource, Problem> {
    let object = Section::SharedResource.read(item, problems)?;
    let require =
        |key: &str| object.get(key).ok_or_else(|| item.problem(format!("`{key}` is missing here")));
    let (name, count) = (require("name")?.text(problems)?.trim(), require("replicas")?);
    let replicas = count.integer(problems)?;
    let max = max_replicas(UUID_LEN);
    if !(1..=max).contains(&replicas) {
        let help = "the kubelet's device list holds 4 MiB, which is that many replicas of all GPUs";
        return Err(count.problem(format!("`replicas` must be from 1 to {max}")).help(help));
    }
    for (key, advice) in
        [("rename", "change the entry's `name`"), ("devices", "give the entry a `match`")]
    {
        let is_default = |value: &Json| value.0.scalar() == Some("all");
        if let Some(value) = object.get_non_zero(key).filter(|value| !is_default(value)) {
            let problem = value.problem(format!("the plugin discards `{key}`, so it is left out"));
            problems.warn(problem.help(format!("to have its effect, {advice}")));
        }
    }
    Ok(SharedResource {
        name: name.strip_prefix("nvidia.com/").unwrap_or(name).to_owned(),
        replicas,
    })
}
