//! Finds the device that a person means.

use devplug_config::nearest;
use devplug_inventory::SlotId;
use devplug_sdk::{Device, Kind, PciAddress, ResourceName, Value, text};

use crate::backend::BackendStatus;
use crate::device::DeviceView;
use crate::snapshot::NodeSnapshot;
use crate::words::some_of;

impl NodeSnapshot {
    /// One sighting of each device that `name` stands for, and never none. It goes by the ID or a
    /// replica's, then the ID in any case, a PCI address, a path such as that of a node, and the name
    /// that its parts have for it.
    pub fn find<'s, 'a>(
        &self,
        all: &'s [DeviceView<'a>],
        name: &str,
    ) -> Result<Vec<&'s DeviceView<'a>>, String> {
        let slot = SlotId::from(name.trim());
        let (name, address) = (slot.device(), name.trim().parse::<PciAddress>().ok());
        let is_at = |device: &Device| {
            address.is_some() && device.locality.pci_path.last() == address.as_ref()
        };
        let is_named =
            |seen: &&DeviceView| seen.attribute("pf_name").and_then(Value::as_str) == Some(name);
        let parents = all.iter().filter(is_named);
        let parents = parents
            .filter_map(|seen| Some((seen.backend_name(), seen.device?.parent.as_ref()?.as_str())));
        let named = std::collections::BTreeSet::from_iter(parents);
        let ways: [&dyn Fn(&DeviceView) -> bool; 6] = [
            &|seen| seen.id == name || address.is_some_and(|at| seen.id == at.to_string()),
            &|seen| seen.id.eq_ignore_ascii_case(name),
            &|seen| seen.device.is_some_and(|device| is_at(device) && device.parent.is_none()),
            &|seen| seen.device.is_some_and(is_at),
            &|seen| has_path(seen, name),
            &|seen| named.contains(&(seen.backend_name(), seen.id)),
        ];
        let mut found = ways.iter().map(|way| Vec::from_iter(all.iter().filter(|seen| way(seen))));
        let mut found =
            found.find(|found| !found.is_empty()).ok_or_else(|| self.unknown(all, name))?;
        // Where it is, before where it was.
        found.sort_by_key(|seen| (seen.backend_name(), seen.id, seen.device.is_none()));
        found.dedup_by_key(|seen| (seen.backend_name(), seen.id));
        Ok(found)
    }

    fn unknown(&self, all: &[DeviceView], name: &str) -> String {
        if name.parse::<ResourceName>().is_ok() {
            return format!("{name} would be a resource, and this takes one device");
        }
        let mut message = format!("no backend reports a device {:?}", text::abridge(name, 80));
        let resources = self.backends.iter().flat_map(|(_, listed)| &listed.resources);
        let mut resources = resources.map(|resource| resource.name.as_str());
        let ids: Vec<&str> = all.iter().map(|seen| seen.id).collect();
        let whole = resources.find(|resource| resource.rsplit('/').next() == Some(name));
        if let Some(near) = whole.or_else(|| nearest(name, &ids, 0.8)) {
            message += &format!("; did you mean {near}?");
        }
        let silent = self.backends.iter().filter(|(view, _)| view.status() != BackendStatus::Ok);
        let silent: Vec<&str> = silent.map(|(view, _)| view.config.name.as_str()).collect();
        if !silent.is_empty() {
            message += &format!(" (not scanning: {})", some_of(silent));
        }
        message
    }
}

fn has_path(seen: &DeviceView, path: &str) -> bool {
    let fields = seen.backend.config.description.iter().flat_map(|known| &known.attributes);
    let paths = fields.filter(|field| field.kind == Kind::Path);
    let values = paths.filter_map(|field| seen.attribute(&field.name));
    values.flat_map(|value| value.items()).any(|value| value.as_str() == Some(path))
}
