//! This module finds the devices that a name on the command line refers to.

use std::collections::BTreeSet;

use devplug_config::most_similar;
use devplug_inventory::SlotId;
use devplug_sdk::{Device, Kind, PciAddress, ResourceName, Value, text};

use crate::backend::BackendStatus;
use crate::device::DeviceView;
use crate::query::Query;
use crate::snapshot::NodeSnapshot;
use crate::words::some_of;

impl NodeSnapshot {
    /// Returns one view of each device that `name` refers to, or an error if there is none.
    ///
    /// The name is tried as a device ID or a replica's ID, as an ID in any letter case, as a PCI
    /// address, as a path such as that of a device file, and as the `pf_name` of the device's
    /// parts. The first of these that finds a device wins. If none does, a name such as `index=3` is
    /// taken as a `match`.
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
        let mut found = match found.find(|found| !found.is_empty()) {
            Some(found) => found,
            None if is_query(name) => self.find_by_attributes(all, slot.as_str())?,
            None => return Err(self.unknown_device(all, name)),
        };
        // Of two views of one device, the view in which the device is present is kept.
        found.sort_by_key(|view| (view.backend_name(), view.id, view.device.is_none()));
        found.dedup_by_key(|view| (view.backend_name(), view.id));
        Ok(found)
    }

    /// Returns the devices that fit `text`. A part shares many attributes with its parent, so it is
    /// left out if its parent fits too.
    fn find_by_attributes<'s, 'a>(
        &self,
        all: &'s [DeviceView<'a>],
        text: &str,
    ) -> Result<Vec<&'s DeviceView<'a>>, String> {
        let query =
            Query::parse(text, &Vec::from_iter(self.backends.iter().map(|(view, _)| view)))?;
        let mut found = Vec::from_iter(all.iter().filter(|view| query.matches(view)));
        let ids = BTreeSet::from_iter(found.iter().map(|view| (view.backend_name(), view.id)));
        found.retain(|view| {
            let parent = view.device.and_then(|device| device.parent.as_ref());
            parent.is_none_or(|parent| !ids.contains(&(view.backend_name(), parent.as_str())))
        });
        if !found.is_empty() {
            return Ok(found);
        }
        let mut message = format!("no device has {}", text::abridge(text, 80));
        for name in query.attributes() {
            let values = all.iter().filter_map(|view| view.attribute(name)).flat_map(Value::items);
            let values =
                Vec::from_iter(BTreeSet::from_iter(values).iter().map(ToString::to_string));
            if !values.is_empty() {
                let values = some_of(values.iter().map(String::as_str));
                message += &format!("; the values of {name} are {values}");
            }
        }
        Err(message + &self.not_scanning())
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
        message + &self.not_scanning()
    }

    /// Returns a remark about the backends whose devices are not known, if there are any.
    fn not_scanning(&self) -> String {
        let down = self.backends.iter().filter(|(view, _)| view.status() != BackendStatus::Ok);
        let names = some_of(down.map(|(view, _)| view.config.name.as_str()));
        if names.is_empty() { names } else { format!(" (not scanning: {names})") }
    }
}

/// Returns whether `name` selects a device by attributes. No resource's name has an equals sign.
pub(crate) fn is_query(name: &str) -> bool {
    name.contains('=') && !name.starts_with('/')
}

/// Returns the error for a name that fits several devices, each given by its backend and its ID.
pub fn ambiguous(candidates: &[(&str, &str)]) -> String {
    let names = Vec::from_iter(candidates.iter().map(|(backend, id)| format!("{id} of {backend}")));
    format!("that may be {}; give one ID", some_of(names.iter().map(String::as_str)))
}

fn has_path(view: &DeviceView, path: &str) -> bool {
    let fields = view.backend.config.description.iter().flat_map(|known| &known.attributes);
    let paths = fields.filter(|field| field.kind == Kind::Path);
    let values = paths.filter_map(|field| view.attribute(&field.name));
    values.flat_map(|value| value.items()).any(|value| value.as_str() == Some(path))
}
