//! This module converts a device to the form that it has in a ResourceSlice.

use std::collections::BTreeMap;

use devplug_inventory::Offer;
use devplug_sdk::{ResourceName, Value, text};
use k8s_openapi::api::resource::v1::{
    CapacityRequestPolicy, Device, DeviceAttribute, DeviceCapacity,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::names;

/// The API allows a device this many attributes and capacities together.
const MAX_ENTRIES: usize = 32;
const MAX_NAME_LEN: usize = 32;
const MAX_VALUE_LEN: usize = 64;
/// Each claim consumes one of this capacity of a shared device.
const REPLICAS: &str = "replicas";

/// Returns whether the attribute `resource` cannot hold the whole name.
pub fn is_name_cut(resource: &ResourceName) -> bool {
    resource.as_str().len() > MAX_VALUE_LEN
}

/// Returns the attributes that the device has in a ResourceSlice.
pub fn attributes(backend: &str, offer: &Offer) -> BTreeMap<String, DeviceAttribute> {
    render(backend, offer, true).attributes.unwrap_or_default()
}

/// Returns the device with as many attributes as fit the API's limits. A device with replicas is
/// exclusive unless the server `can_share`.
pub(super) fn render(backend: &str, offer: &Offer, can_share: bool) -> Device {
    let (mut attributes, mut capacity) = (BTreeMap::new(), BTreeMap::new());
    let is_shared = can_share && offer.replicas > 1;
    if is_shared {
        let one = Some(quantity(1));
        let valid_values = Some(vec![quantity(1)]);
        let request_policy =
            Some(CapacityRequestPolicy { default: one, valid_values, valid_range: None });
        let value = decimal_quantity(offer.replicas.into());
        capacity.insert(REPLICAS.to_owned(), DeviceCapacity { value, request_policy });
    }
    for (name, value) in entries(backend, offer) {
        if attributes.len() + capacity.len() == MAX_ENTRIES {
            break;
        } else if attributes.contains_key(&name) || capacity.contains_key(&name) {
            continue;
        } else if let Value::Size(size) = value {
            // Without a default, the first claim of a shared device would consume all of it.
            let none =
                || CapacityRequestPolicy { default: Some(quantity(0)), ..Default::default() };
            let (value, request_policy) = (quantity(size.0), is_shared.then(none));
            capacity.insert(name, DeviceCapacity { value, request_policy });
        } else if let Some(attribute) = attribute(&value) {
            attributes.insert(name, attribute);
        }
    }
    Device {
        name: names::device(offer.device.id.as_str()),
        attributes: Some(attributes),
        capacity: Some(capacity).filter(|capacity| !capacity.is_empty()),
        allow_multiple_allocations: is_shared.then_some(true),
        ..Default::default()
    }
}

/// Returns all that could be published of a device, starting with what matters most. The daemon's
/// attributes come first, then the backend's, then those with a dot in their name, such as udev's
/// properties, and last those for Multus.
fn entries(backend: &str, offer: &Offer) -> impl Iterator<Item = (String, Value)> {
    let (locality, id, resource) =
        (&offer.device.locality, offer.device.id.as_str(), &offer.resource);
    let last_part = resource.as_str().rsplit('/').next().filter(|_| is_name_cut(resource));
    let core: [(&str, Option<Value>); 8] = [
        ("resource", Some(text::fit(resource.as_str(), "-_./", MAX_VALUE_LEN).into())),
        ("resource_name", last_part.map(Value::from)),
        ("backend", Some(backend.into())),
        ("id", Some(id.into())),
        ("resource.kubernetes.io/pcieRoot", locality.pci_root.clone().map(Value::from)),
        ("resource.kubernetes.io/pciBusID", locality.pci_path.last().copied().map(Value::from)),
        ("resource.kubernetes.io/numaNode", locality.numa_node.map(Value::from)),
        ("numa_node", locality.numa_node.map(Value::from)),
    ];
    let core = core.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let mut own = Vec::from_iter(offer.attributes.to_map());
    own.sort_by_key(|(name, _)| name.contains('.'));
    let own = own.into_iter().filter_map(|(name, value)| Some((identifier(&name)?, value)));
    let multus = [("deviceID", id), ("resourceName", resource.as_str())];
    core.chain(own)
        .chain(multus.map(|(name, value)| (format!("k8s.cni.cncf.io/{name}"), value.into())))
}

/// Converts an attribute's name to the C identifier that the API demands, if that is possible.
fn identifier(name: &str) -> Option<String> {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    (starts_well && name.len() <= MAX_NAME_LEN).then_some(name)
}

fn attribute(value: &Value) -> Option<DeviceAttribute> {
    let (mut attribute, text) = (DeviceAttribute::default(), value.to_string());
    match value {
        Value::Integer(number) => attribute.int = Some(*number),
        Value::Boolean(flag) => attribute.bool = Some(*flag),
        Value::Version(_) => attribute.version = Some(semantic_version(&text)),
        _ if text.len() <= MAX_VALUE_LEN => attribute.string = Some(text),
        _ => return None,
    }
    Some(attribute)
}

/// Returns the version as exactly three numbers, with no leading zeros.
fn semantic_version(version: &str) -> String {
    let mut numbers = version.split('.').map(|number| number.parse::<u64>().unwrap_or(0));
    [(); 3].map(|()| numbers.next().unwrap_or(0).to_string()).join(".")
}

/// Spells a size as the API server does, so that the stored ResourceSlice equals the wanted one.
fn quantity(bytes: u64) -> Quantity {
    match bytes % 1024 {
        0 => scaled(bytes, 1024, ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        _ => decimal_quantity(bytes),
    }
}

fn decimal_quantity(count: u64) -> Quantity {
    scaled(count, 1000, ["k", "M", "G", "T", "P", "E"])
}

fn scaled(count: u64, base: u64, suffixes: [&str; 6]) -> Quantity {
    let (mut count, mut suffix) = (count.min(i64::MAX.cast_unsigned()), "");
    for next in suffixes {
        if count == 0 || count % base != 0 {
            break;
        }
        (count, suffix) = (count / base, next);
    }
    Quantity(format!("{count}{suffix}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_and_sizes_are_canonical() {
        let versions = ["8", "8.0", "535.104.05", "1.2.3.4"].map(semantic_version);
        assert_eq!(versions, ["8.0.0", "8.0.0", "535.104.5", "1.2.3"]);
        let sizes = [0, 999, 1000, 1024, 4864 << 20, 40 << 30, 5_000_000].map(|n| quantity(n).0);
        assert_eq!(sizes, ["0", "999", "1k", "1Ki", "4864Mi", "40Gi", "5M"]);
    }
}
