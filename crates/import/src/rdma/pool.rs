//! This module reads one item of the plugin's `configList`.

use devplug_config::Problem;
use devplug_inventory::max_replicas;
use devplug_manifests::json::{Json, Object, misread_warning};
use devplug_manifests::problems::Problems;
use devplug_sdk::{DeviceId, Kind, ResourceName};
use toml::{Table, Value};

use crate::toml_text::any_of;

pub(super) const CONFIG_LIST: &str = "configList";
const KEYS: [&str; 5] = ["resourceName", "resourcePrefix", "rdmaHcaMax", "selectors", "devices"];
/// Each of the plugin's selectors is listed with the key that it has in a bundle, and its type.
pub(super) const SELECTORS: [(&str, &str, Kind); 5] = [
    ("vendors", "vendor", Kind::HexId),
    ("deviceIDs", "device", Kind::HexId),
    ("drivers", "driver", Kind::String),
    ("ifNames", "interface", Kind::String),
    ("linkTypes", "link_type", Kind::Caseless),
];

pub(super) struct Pool {
    /// The plugin's `resourceName`, which is unique even across prefixes.
    pub(super) name: String,
    resource: ResourceName,
    pub(super) replicas: u32,
    conditions: Table,
}

impl Pool {
    pub(super) fn read(item: Json, problems: &mut Problems) -> Result<Self, Problem> {
        let object = read_object(item, &KEYS, problems)?;
        let value = object.get_non_zero("resourceName");
        let value = value.ok_or_else(|| item.problem("this pool has no `resourceName`"))?;
        let name = value.text(problems)?.trim().to_owned();
        let prefix = object.get_non_zero("resourcePrefix").map(|prefix| prefix.text(problems));
        let resource = format!("{}/{name}", prefix.transpose()?.unwrap_or("rdma").trim());
        let resource = resource.parse().map_err(|error| value.problem(error))?;

        let mut replicas = 0;
        if let Some(value) = object.get("rdmaHcaMax") {
            let (wanted, max) = (
                value.integer(problems)?,
                max_replicas(DeviceId::fit(&format!("bundle-{name}")).as_str().len()),
            );
            if wanted > max {
                problems.warn(value.problem(format!("the kubelet's list has room for only {max}")));
            }
            replicas = wanted.min(max);
        }

        let mut conditions = Table::new();
        if let Some(selectors) = object.get_non_zero("selectors") {
            let selectors = read_object(selectors, &SELECTORS.map(|one| one.0), problems)?;
            for (key, own_key, kind) in SELECTORS {
                if let Some(list) = selectors.get_non_empty(key) {
                    conditions.insert(own_key.to_owned(), read_values(list, kind, problems)?);
                }
            }
        }
        match (object.get_non_empty("devices"), conditions.is_empty()) {
            (Some(list), true) => {
                conditions
                    .insert("interface".to_owned(), read_values(list, Kind::String, problems)?);
            }
            (Some(list), false) => {
                return Err(list.problem("a pool has `selectors` or `devices`, and not both"));
            }
            (None, true) => {
                return Err(item.problem("this pool has neither `selectors` nor `devices`"));
            }
            (None, false) => {}
        }
        // The plugin takes only PCI functions. Those alone have a vendor or a device ID.
        if !conditions.contains_key("vendor") && !conditions.contains_key("device") {
            conditions.insert("kind".to_owned(), Value::from(vec!["pf", "vf"]));
        }
        Ok(Self { name, resource, replicas, conditions })
    }

    /// Returns the pool's `[[backend.rdma.bundle]]` table.
    pub(super) fn table(&self) -> Table {
        [("name".to_owned(), self.name.as_str().into())]
            .into_iter()
            .chain(self.conditions.clone())
            .collect()
    }

    /// Returns the pool's `[[resource]]` table.
    pub(super) fn entry(&self, use_cdi: bool) -> Table {
        let mut entry = Table::from_iter([
            ("name".into(), self.resource.as_str().into()),
            ("backend".into(), "rdma".into()),
            (
                "match".into(),
                Value::Table(Table::from_iter([("bundle".into(), self.name.as_str().into())])),
            ),
            ("replicas".into(), self.replicas.into()),
        ]);
        entry.extend(use_cdi.then(|| ("cdi".into(), Value::Boolean(true))));
        entry
    }
}

/// Reads an object, and warns of each key that the plugin ignores.
pub(super) fn read_object<'a>(
    json: Json<'a>,
    keys: &[&'static str],
    problems: &mut Problems,
) -> Result<Object<'a>, Problem> {
    let object = json.object(keys, problems)?;
    for member in &object.unknown_members {
        problems.warn(
            member.unknown("key", keys).with_detail("the plugin ignores it, so it is left out"),
        );
    }
    Ok(object)
}

fn read_values(list: Json, kind: Kind, problems: &mut Problems) -> Result<Value, Problem> {
    let mut values = Vec::new();
    for item in list.items(problems) {
        item.placeholder().into_iter().for_each(|problem| problems.warn(problem));
        let value = match kind {
            Kind::Caseless => {
                let types = ["ether", "infiniband"];
                types[item.choice(&types, problems)?].to_owned()
            }
            _ => {
                let text = item.text(problems)?;
                let value =
                    kind.parse(text.trim()).map_err(|error| item.problem(error))?.to_string();
                if value != text {
                    problems.warn(item.problem(misread_warning(format!("{value:?}"))));
                }
                value
            }
        };
        values.push(value.into());
    }
    Ok(any_of(values))
}
