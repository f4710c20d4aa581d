//! This module finds the device that a cordon is meant for.

use crate::device::DeviceView;
use crate::lookup::ambiguous;
use crate::snapshot::NodeSnapshot;

impl NodeSnapshot {
    /// Returns the backend's name and the ID of the device that an admin calls `name`. A parent
    /// counts too, and a cordoned device is found even if it is gone.
    pub fn find_for_cordon(
        &self,
        all: &[DeviceView],
        name: &str,
        backend: Option<&str>,
        is_uncordon: bool,
    ) -> Result<(String, String), String> {
        let name = name.trim();
        let is_wanted = |other: &str| backend.is_none_or(|wanted| wanted == other);
        let cordoned = self.cordons.iter().map(|cordon| (&*cordon.backend, &*cordon.device));
        let parents = all
            .iter()
            .filter_map(|view| Some((view.backend_name(), view.device?.parent.as_ref()?.as_str())));
        let mut found = Vec::from_iter(cordoned.chain(parents).filter(|(_, id)| *id == name));
        match self.find(all, name) {
            Ok(views) => found.extend(views.iter().map(|view| (view.backend_name(), view.id))),
            Err(error) if found.is_empty() => return Err(error),
            Err(_) => {}
        }
        found.retain(|(backend, _)| is_wanted(backend));
        if found.iter().any(|(_, id)| *id == name) {
            found.retain(|(_, id)| *id == name);
        }
        let is_cordoned =
            |(backend, id): &(&str, &str)| self.cordons.iter().any(|c| c.is_on(backend, id));
        if is_uncordon && found.iter().any(is_cordoned) {
            found.retain(is_cordoned);
        }
        found.sort();
        found.dedup();
        match found[..] {
            [(backend, id)] => Ok((backend.to_owned(), id.to_owned())),
            [] => Err(format!("it is no device of backend {:?}", backend.unwrap_or(""))),
            [(first, _), .., (last, _)] if first == last => Err(ambiguous(&found)),
            _ => Err(ambiguous(&found) + ", or --backend"),
        }
    }
}
