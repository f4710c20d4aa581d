//! This module converts a device to the form that it has in a ResourceSlice.

use std::collections::BTreeMap;

use devplug_inventory::Offer;
use devplug_sdk::{Value, text};
use k8s_openapi::api::resource::v1::{Device, DeviceAttribute, DeviceCapacity};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::names;

/// The API allows a device this many attributes and capacities together.
const MAX_ENTRIES: usize = 32;
const MAX_NAME_LEN: usize = 32;
const MAX_VALUE_LEN: usize = 64;

/// Returns the device with as many attributes as fit the API's limits. The daemon's attributes come
/// first, then the backend's, and last those with a dot in their name, such as udev's properties.
pub(super) fn render(backend: &str, offer: &Offer) -> Device {
    let locality = &offer.device.locality;
    let resource = text::fit(offer.resource.as_str(), "-_./", MAX_VALUE_LEN);
    let core: [(&str, Option<Value>); 6] = [
        ("resource", Some(resource.into())),
        ("backend", Some(backend.into())),
        ("id", Some(offer.device.id.as_str().into())),
        ("resource.kubernetes.io/pcieRoot", locality.pci_root.clone().map(Value::from)),
        ("resource.kubernetes.io/pciBusID", locality.pci_path.last().copied().map(Value::from)),
        ("numa_node", locality.numa_node.map(Value::from)),
    ];
    let core = core.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let mut own = Vec::from_iter(offer.attributes.to_map());
    own.sort_by_key(|(name, _)| name.contains('.'));
    let own = own.into_iter().filter_map(|(name, value)| Some((identifier(&name)?, value)));

    let (mut attributes, mut capacity) = (BTreeMap::new(), BTreeMap::new());
    for (name, value) in core.chain(own) {
        if attributes.len() + capacity.len() == MAX_ENTRIES {
            break;
        } else if attributes.contains_key(&name) || capacity.contains_key(&name) {
            continue;
        } else if let Value::Size(size) = value {
            let value = quantity(size.0);
            capacity.insert(name, DeviceCapacity { value, ..Default::default() });
        } else if let Some(attribute) = attribute(&value) {
            attributes.insert(name, attribute);
        }
    }
    Device {
        name: names::device(offer.device.id.as_str()),
        attributes: Some(attributes),
        capacity: Some(capacity).filter(|capacity| !capacity.is_empty()),
        ..Default::default()
    }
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
    let (base, suffixes) = match bytes % 1024 {
        0 => (1024, ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        _ => (1000, ["k", "M", "G", "T", "P", "E"]),
    };
    let (mut count, mut suffix) = (bytes.min(i64::MAX.cast_unsigned()), "");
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
