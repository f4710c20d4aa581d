//! This module makes one device of all the adapters that fit a `[[backend.rdma.bundle]]` table.

use std::collections::BTreeMap;

use devplug_sdk::{Device, DeviceId, Options, Value};

use crate::adapter::Adapter;
use crate::ports;

/// Returns the bundles, and withholds the adapters that are in one. Tables of one name make one bundle.
pub(crate) fn collect(options: &Options, adapters: &mut [Adapter]) -> Vec<Adapter> {
    let mut by_name: BTreeMap<&str, Vec<&Options>> = BTreeMap::new();
    for table in
        options.get("bundle").into_iter().flat_map(Value::items).filter_map(Value::as_table)
    {
        let name = table.get("name").and_then(Value::as_str).unwrap_or_default();
        by_name.entry(name).or_default().push(table);
    }
    let mut usable =
        Vec::from_iter(adapters.iter_mut().filter(|one| one.device.withheld.is_none()));
    let bundle = |(name, tables): (&str, Vec<&Options>)| {
        let mut bundle = Adapter::new(Device::new(DeviceId::fit(&format!("bundle-{name}"))));
        bundle.device.set("bundle", name);
        let (mut outages, mut members) = (Vec::new(), Vec::new());
        for member in usable.iter_mut().filter(|one| tables.iter().any(|t| fits(&one.device, t))) {
            member.device.withheld.get_or_insert(format!("it is part of the bundle {name}"));
            bundle.device_files.extend_from_slice(&member.device_files);
            outages.push(member.outage.clone());
            members.extend(member.device.attributes.get("rdma_name").cloned());
        }
        bundle.device.set_known("members", (!members.is_empty()).then_some(Value::List(members)));
        bundle.device.withheld =
            outages.is_empty().then(|| "no adapter fits the bundle".to_owned());
        Adapter { outage: ports::of_all(outages.into_iter()), ..bundle }
    };
    by_name.into_iter().map(bundle).collect()
}

fn fits(device: &Device, table: &Options) -> bool {
    table.iter().filter(|(key, _)| *key != "name").all(|(key, wanted)| {
        let mut own = device.attributes.get(key).into_iter().flat_map(Value::items);
        own.any(|value| wanted.items().contains(value))
    })
}
