//! This module finds the devices that a name on the command line refers to.

use std::collections::BTreeSet;

use devplug_config::most_similar;
use devplug_inventory::SlotId;
use devplug_sdk::{Device, Kind, PciAddress, ResourceName, Value, text};

use crate::backend::BackendStatus;
use crate::device::DeviceView;
use crate::snapshot::NodeSnapshot;
use crate::words::some_of;

impl NodeSnapshot {
    /// Returns one view of each device that `name` refers to, or an error if there is none.
    ///
    /// The name is tried as a device ID or a replica's ID, as an ID in any letter case, as a PCI
    /// address, as a path such as that of a device file, and as the `pf_name` of the device's
    /// parts. The first of these that finds a device wins.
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
        let has_pf_name =
            |view: &&DeviceView| view.attribute("pf_name").and_then(Value::as_str) == Some(name);
        let parents = all.iter().filter(has_pf_name);
        let parents = parents
            .filter_map(|view| Some((view.backend_name(), view.device?.parent.as_ref()?.as_str())));
        let named_parents = BTreeSet::from_iter(parents);
        let matchers: [&dyn Fn(&DeviceView) -> bool; 6] = [
            &|view| view.id == name || address.is_some_and(|at| view.id == at.to_string()),
            &|view| view.id.eq_ignore_ascii_case(name),
            &|view| view.device.is_some_and(|device| is_at(device) && device.parent.is_none()),
            &|view| view.device.is_some_and(is_at),
            &|view| has_path(view, name),
            &|view| named_parents.contains(&(view.backend_name(), view.id)),
        ];
        let mut found =
            matchers.iter().map(|matches| Vec::from_iter(all.iter().filter(|view| matches(view))));
        let mut found =
            found.find(|found| !found.is_empty()).ok_or_else(|| self.unknown_device(all, name))?;
        // Of two views of one device, the view in which the device is present is kept.
        found.sort_by_key(|view| (view.backend_name(), view.id, view.device.is_none()));
        found.dedup_by_key(|view| (view.backend_name(), view.id));
        Ok(found)
    }

    fn unknown_device(&self, all: &[DeviceView], name: &str) -> String {
        if name.parse::<ResourceName>().is_ok() {
            return format!("{name} would be a resource, and this takes one device");
        }
        let mut message = format!("no backend reports a device {:?}", text::abridge(name, 80));
        let resources = self.backends.iter().flat_map(|(_, lists)| &lists.resources);
        let mut resources = resources.map(|resource| resource.name.as_str());
        let ids: Vec<&str> = all.iter().map(|view| view.id).collect();
        let full_name = resources.find(|resource| resource.rsplit('/').next() == Some(name));
        if let Some(suggestion) = full_name.or_else(|| most_similar(name, &ids, 0.8)) {
            message += &format!("; did you mean {suggestion}?");
        }
        let not_scanning =
            self.backends.iter().filter(|(view, _)| view.status() != BackendStatus::Ok);
        let not_scanning: Vec<&str> =
            not_scanning.map(|(view, _)| view.config.name.as_str()).collect();
        if !not_scanning.is_empty() {
            message += &format!(" (not scanning: {})", some_of(not_scanning));
        }
        message
    }
}

fn has_path(view: &DeviceView, path: &str) -> bool {
    let fields = view.backend.config.description.iter().flat_map(|known| &known.attributes);
    let paths = fields.filter(|field| field.kind == Kind::Path);
    let values = paths.filter_map(|field| view.attribute(&field.name));
    values.flat_map(|value| value.items()).any(|value| value.as_str() == Some(path))
}
