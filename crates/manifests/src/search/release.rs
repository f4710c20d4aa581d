//! This module reads a Helm release as a GitOps tool describes it: Flux, Argo CD, k3s, kustomize,
//! Fleet or helmfile. They differ only in the names of their keys.

use devplug_config::Problem;

use crate::place::{Owner, Place};
use crate::sources::Sources;
use crate::tree::{Node, Value};

/// The keys that have values, or name a file or ConfigMap with them. Later ones override.
const VALUES: [&str; 11] = [
    "valuesFrom",
    "valueFiles",
    "valuesFile",
    "valuesFiles",
    "values",
    "valuesContent",
    "valuesInline",
    "valuesObject",
    "valuesSecrets",
    "additionalValuesFiles",
    "fileParameters",
];
/// The keys that set single values by their paths, as `helm --set` does.
const SETS: [&str; 2] = ["set", "parameters"];
/// Each merge copies a part of the values, so their number has a limit.
const MAX_LAYERS: usize = 1000;

pub(super) struct Release {
    pub(super) owner: Owner,
    pub(super) values: Node,
    /// The positions of the ConfigMaps' texts that went into the values.
    pub(super) merged_texts: Vec<usize>,
}

fn is_release(node: &Node) -> bool {
    let has_values = node.has_any(&VALUES) || node.has_any(&SETS);
    let has_origin = node.has_any(&["repo", "repoURL", "version", "interval", "chart.spec"]);
    node.has_any(&["valuesContent", "valuesInline", "valuesObject", "chartRef.name"])
        || (node.has_any(&["chart"]) && (has_values || has_origin))
        || (node.has_any(&["repoURL"]) && node.has_any(&["helm"]))
}

/// Returns the release that `place` describes, if it describes one.
pub(super) fn read(place: &Place, sources: &mut Sources) -> Result<Option<Release>, Problem> {
    let node = place.node;
    // An overlay's patch of a release has nothing but the values.
    let kind = place.parent.filter(|_| place.key == "spec").and_then(|p| p.node.text_at("kind"));
    if !is_release(node)
        && !matches!(kind, Some("HelmRelease" | "HelmChart"))
        && place.key != "helmCharts"
    {
        return Ok(None);
    }
    let first =
        |paths: &[&str]| paths.iter().find_map(|path| node.text_at(path)).map(str::to_owned);
    let settings = node.get("helm").unwrap_or(node);
    let name = first(&["releaseName", "name"]).filter(|_| place.key != "spec");
    // Flux names the chart in another object. Without that one, either name may be the chart's.
    let reference = node.text_at("chartRef.name");
    let repository = reference.and_then(|name| place.named(name).find_map(|one| one.get("spec")));
    let chart = repository.and_then(|spec| spec.text_at("url")).map(str::to_owned);
    let chart = chart.or(reference.map(|name| format!("{name} {}", place.owner.name)));
    let repository_tag = repository.and_then(|spec| spec.text_at("ref.tag")).map(str::to_owned);
    let mut release = Release {
        owner: Owner {
            start: node.span.start,
            is_named: place.owner.is_named || name.is_some(),
            name: name.unwrap_or_else(|| place.owner.name.clone()),
            chart: chart.or(first(&["chart", "chart.spec.chart", "path", "name", "repoURL"])),
            chart_version: repository_tag.or(first(&[
                "version",
                "chart.spec.version",
                "targetRevision",
            ])),
            patch: node.get("postRenderers").filter(|patches| changes_container(patches)).cloned(),
            ..Owner::default()
        },
        values: node.with_map([]),
        merged_texts: Vec::new(),
    };
    if let Some(extra) = VALUES.iter().chain(&SETS).find_map(|key| {
        let list = settings.get(key)?;
        (list.items().len() > MAX_LAYERS || (SETS.contains(key) && list.pairs().len() > MAX_LAYERS))
            .then_some(list)
    }) {
        return Err(extra.problem(format!("this has more than the limit of {MAX_LAYERS} items")));
    }
    // Argo CD ignores `values` beside `valuesObject`.
    let is_replaced = |key: &str| key == "values" && settings.has_any(&["valuesObject"]);
    for key in VALUES.into_iter().filter(|key| !is_replaced(key)) {
        for layer in settings.items_at(key) {
            release.add(key, layer, place, sources)?;
        }
    }
    for list in SETS.iter().filter_map(|key| settings.get(key)) {
        let by_key = list.pairs().iter().map(|pair| (&*pair.key, &pair.value));
        let listed =
            list.items().iter().filter_map(|i| Some((i.text_at("name")?, i.get("value")?)));
        by_key.chain(listed).for_each(|(path, value)| release.set(path, value));
        let files = list.items().iter().filter_map(|item| item.get("file"));
        release.owner.missing_values.extend(files.cloned());
    }
    release.owner.has_no_values = release.values.pairs().is_empty();
    Ok(Some(release))
}

/// Returns whether a patch, as text or as a tree, names a container's arguments or environment.
fn changes_container(patch: &Node) -> bool {
    let has_key = |text: &str| {
        let mut words = text.split(|c: char| !c.is_alphanumeric());
        words.any(|word| ["args", "command", "env"].contains(&word))
    };
    match &patch.value {
        Value::List(items) => items.iter().any(changes_container),
        Value::Map(pairs) => pairs.iter().any(|p| has_key(&p.key) || changes_container(&p.value)),
        _ => patch.scalar().is_some_and(has_key),
    }
}

impl Release {
    /// Merges one item of the release's `key` into the values, or notes that it is not in the file.
    fn add(
        &mut self,
        key: &str,
        layer: &Node,
        place: &Place,
        sources: &mut Sources,
    ) -> Result<(), Problem> {
        let is_path = layer.scalar().is_some_and(|text| !text.contains([':', '\n', '{']));
        let mut text = (key, layer);
        if ["valuesFrom", "valuesSecrets"].contains(&key) {
            let reference =
                layer.get("configMapKeyRef").or(layer.get("secretKeyRef")).unwrap_or(layer);
            let data_key = ["valuesKey", "key"].iter().find_map(|key| reference.text_at(key));
            let data_key = data_key.unwrap_or("values.yaml");
            let data = reference.text_at("name").and_then(|name| place.config_map(name));
            let Some(found) = data.and_then(|data| data.member(data_key)) else {
                self.owner.missing_values.push(reference.get("name").unwrap_or(layer).clone());
                return Ok(());
            };
            self.merged_texts.push(found.span.start);
            if let Some(path) = layer.text_at("targetPath") {
                self.set(path, found);
                return Ok(());
            }
            text = (data_key, found);
        } else if is_path || key.to_lowercase().contains("file") {
            self.owner.missing_values.push(layer.get("path").unwrap_or(layer).clone());
            return Ok(());
        }
        for document in sources.documents(text.1, text.0)? {
            self.values = self.values.merged(&document);
        }
        Ok(())
    }

    /// Sets the value at a path such as `devicePlugin.env[0].name`, in which `\.` is a key's dot.
    fn set(&mut self, path: &str, value: &Node) {
        let path = path.replace("\\.", "\0").replace('[', ".[");
        let steps = Vec::from_iter(path.split('.').take(32).map(|step| step.replace('\0', ".")));
        self.values = with_value(&self.values, &steps, value);
    }
}

fn with_value(node: &Node, steps: &[String], value: &Node) -> Node {
    let Some((step, rest)) = steps.split_first() else { return value.clone() };
    let empty = value.with_map([]);
    match step.strip_prefix('[').and_then(|index| index.strip_suffix(']')?.parse::<u8>().ok()) {
        Some(index) => {
            let (mut items, index) = (node.items().to_vec(), usize::from(index));
            items.resize(items.len().max(index + 1), empty);
            items[index] = with_value(&items[index], rest, value);
            value.with_list(items)
        }
        None => {
            let inner = with_value(node.member(step).unwrap_or(&empty), rest, value);
            node.merged(&value.with_map([(step.as_str(), inner)]))
        }
    }
}
