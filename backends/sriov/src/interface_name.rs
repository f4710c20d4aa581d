//! This module finds the name that a whole NIC's interface has on the host.
//!
//! The name follows a rename by udev or an admin. It does not follow what happens on the way into
//! a pod and back, because resources match on it.

use serde::{Deserialize, Serialize};

use crate::hardware::Function;
use crate::notes::{ScanNotes, lifetime_key};
use crate::ports::Ports;
use crate::queries::QueryResult;

/// The note about one NIC.
#[derive(Serialize, Deserialize)]
struct Known {
    name: String,
    /// The number of the interface's port. A pod may take this one, and leave another.
    port: u32,
    /// The name that the interface had in the last scan, or `None` if it was away.
    shown: Option<String>,
}

pub(crate) fn of(nic: &Function, ports: &Ports, notes: &mut ScanNotes) -> QueryResult {
    if nic.is_in_user_space() || nic.pci.driver.is_none() {
        return Ok(None);
    }
    let key = lifetime_key("interface", nic);
    let known: Option<Known> = notes.old.get(&key).and_then(|note| serde_json::from_str(note).ok());
    let named = ports.all.iter().filter_map(|port| Some((port.number, port.name()?)));
    let shown = named.min_by_key(|(number, _)| *number);
    let known = match (known, shown) {
        (None, None) if nic.interfaces.is_none() => return Ok(None),
        (None, None) => return Err("its interface is in another namespace".to_owned()),
        (Some(known), None) => Known { shown: None, ..known },
        (Some(known), Some((port, _))) if port > known.port => Known { shown: None, ..known },
        // An interface comes back under the pod's name for it, unless a CNI plugin restores its own.
        (Some(known), Some((port, name)))
            if port == known.port
                && (known.shown.as_ref().is_none_or(|last| last == name) || is_temporary(name)) =>
        {
            Known { shown: Some(name.to_owned()), ..known }
        }
        (_, Some((port, name))) => Known { name: name.into(), port, shown: Some(name.into()) },
    };
    notes.new.extend(serde_json::to_string(&known).map(|note| (key, note)));
    Ok(Some(known.name))
}

/// CNI plugins call an interface `temp_N` while they move it. The kernel calls it `devN` if it
/// comes back under a name that is taken.
fn is_temporary(name: &str) -> bool {
    let index = name.strip_prefix("temp_").or(name.strip_prefix("dev"));
    index.is_some_and(|index| index.parse::<u32>().is_ok())
}
