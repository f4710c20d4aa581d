//! This module extracts a config from a ConfigMap. The manifest may be YAML or JSON, and may
//! contain other objects too.

use std::collections::BTreeMap;

use devplug_config::Problem;
use serde::Deserialize;

use crate::yaml;

/// The fields of a Kubernetes object that are needed to find a ConfigMap's data.
#[derive(Deserialize)]
struct Object {
    kind: Option<String>,
    data: Option<BTreeMap<String, serde_json::Value>>,
    /// The objects in a `List`, which is what `kubectl get` prints for several objects.
    items: Option<Vec<Object>>,
}

/// Returns the chosen key of the ConfigMap and its text, or `None` if `file` is not a manifest.
pub(crate) fn extract(file: &str, key: Option<&str>) -> Result<Option<(String, String)>, Problem> {
    let objects = match serde_saphyr::from_multiple::<Option<Object>>(file) {
        Ok(objects) => objects,
        Err(error) if file.lines().any(|line| line.starts_with("kind:")) => {
            return Err(yaml::problem("this is no valid manifest", &error, file));
        }
        Err(_) => Vec::new(),
    };
    let mut objects: Vec<Object> =
        objects.into_iter().flatten().filter(|o| o.kind.is_some()).collect();
    if objects.is_empty() {
        return key.map_or(Ok(None), |_| {
            Err(Problem::new(None, "`--key` needs a ConfigMap, and this file is not one"))
        });
    }
    let listed: Vec<Object> = objects.iter_mut().flat_map(|o| o.items.take()).flatten().collect();
    let maps = objects.into_iter().chain(listed).filter(|o| o.kind.as_deref() == Some("ConfigMap"));
    let data = maps.flat_map(|map| map.data).flatten();
    let all: Vec<(String, String)> =
        data.filter_map(|(key, v)| Some((key, v.as_str()?.to_owned()))).collect();
    let keys = Vec::from_iter(all.iter().map(|(key, _)| key.as_str()));
    let mut chosen = all.iter().filter(|(name, _)| key.is_none_or(|key| key == name));
    match (chosen.next(), key) {
        (None, Some(key)) => Err(Problem::unknown(0..0, "key", key, &keys).without_span()),
        (None, None) => Err(Problem::new(None, "this manifest has no ConfigMap with data")),
        (Some(first), _) if chosen.all(|(_, text)| *text == first.1) => Ok(Some(first.clone())),
        (Some(_), Some(key)) => {
            Err(Problem::new(None, format!("several ConfigMaps have the key {key:?}"))
                .help("put the right one in a file of its own"))
        }
        (Some(_), None) => Err(Problem::new(None, "this manifest contains different configs")
            .help(format!("choose with `--key` among {}", keys.join(", ").escape_debug()))),
    }
}
