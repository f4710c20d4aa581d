//! Gives each node an ID that does not depend on the kernel's numbering.
//!
//! An ID names the hardware, then the node's role in it: `usb-0403-6001-A50285BI-if0-ttyUSB`. The
//! hardware is named by its *label* (a serial number), which follows it to another port, or else by
//! its *place*. The notes keep one device's ID from changing when another comes or goes.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{DeviceId, Notes};

use crate::hardware::{Found, Hardware};

/// A label that one device has: its place at the last scan.
const SINGLE: &str = "single ";
/// A label that several devices were seen with: the place that kept the label, if any.
const TWINS: &str = "twins ";
/// A node that exists: its number among those of the same role.
const ORDINAL: &str = "ordinal ";

pub(crate) struct Names {
    /// `None` if no hardware is behind the node, whose name is then fixed or meaningless.
    pub(crate) hardware: Option<DeviceId>,
    pub(crate) node: DeviceId,
}

struct Whereabouts {
    label: Option<String>,
    place: String,
}

/// Names `found`, which must be in the natural order of its sysfs paths, and returns the new notes.
pub(crate) fn assign(found: &[Found], old: &Notes) -> (Vec<Names>, Notes) {
    let mut notes: Notes =
        old.clone().into_iter().filter(|(key, _)| key.starts_with(TWINS)).collect();
    let whereabouts: Vec<Option<Whereabouts>> = found.iter().map(whereabouts).collect();
    note_labels(&whereabouts, old, &mut notes);
    let name = |Whereabouts { label, place }: Whereabouts| {
        label
            .filter(|label| {
                notes.get(&format!("{TWINS}{label}")).is_none_or(|owner| *owner == place)
            })
            .unwrap_or(place)
    };
    let hardware: Vec<Option<String>> = whereabouts.into_iter().map(|w| w.map(name)).collect();

    let mut siblings: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (index, hardware) in hardware.iter().enumerate() {
        if let Some(hardware) = hardware {
            siblings.entry(format!("{hardware}-{}", role(&found[index]))).or_default().push(index);
        }
    }
    let mut ids: Vec<String> =
        found.iter().map(|found| found.node.devname.replace('/', "-")).collect();
    for (stem, members) in siblings {
        let keys: Vec<String> = members.iter().map(|index| ordinal_key(&found[*index])).collect();
        for ((index, key), ordinal) in members.into_iter().zip(&keys).zip(ordinals(&keys, old)) {
            notes.insert(key.clone(), ordinal.to_string());
            ids[index] = if ordinal == 0 { stem.clone() } else { format!("{stem}.{ordinal}") };
        }
    }
    let names = hardware.iter().zip(&ids).map(|(hardware, node)| Names {
        hardware: hardware.as_deref().map(DeviceId::fit),
        node: DeviceId::fit(node),
    });
    (names.collect(), notes)
}

fn whereabouts(found: &Found) -> Option<Whereabouts> {
    let (label, place) = match (&found.hardware, &found.wwid) {
        // Before the WWID: cheap enclosures give every disk the same one.
        (Some(Hardware::Usb { usb, serial, .. }), _) => {
            let model = format!("usb-{:04x}-{:04x}", usb.vendor, usb.product);
            (
                serial.as_ref().map(|serial| format!("{model}-{serial}")),
                format!("{model}-{}", usb.lasting_port),
            )
        }
        (_, Some(wwid)) => (None, wwid.clone()),
        (Some(Hardware::Pci { address, .. }), _) => (None, format!("pci-{address}")),
        (Some(Hardware::Fixed { bus, name }), _) => (None, format!("{bus}-{name}")),
        (None, _) => return None,
    };
    Some(Whereabouts { label, place })
}

/// When a twin arrives, the device that was there first keeps the label: a pod may hold it.
fn note_labels(all: &[Option<Whereabouts>], old: &Notes, notes: &mut Notes) {
    let mut places: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for Whereabouts { label, place } in all.iter().flatten() {
        if let Some(label) = label {
            places.entry(label).or_default().insert(place);
        }
    }
    for (label, places) in places {
        let (single, twins) = (format!("{SINGLE}{label}"), format!("{TWINS}{label}"));
        if places.len() > 1 {
            let first = old.get(&single).filter(|place| places.contains(place));
            notes.entry(twins).or_insert_with(|| first.cloned().unwrap_or_default());
        } else if !notes.contains_key(&twins) {
            notes.extend(places.first().map(|place| (single, (*place).clone())));
        }
    }
}

/// What the node is to its hardware, without the kernel's numbers: `if0-ttyUSB`, `renderD`.
fn role(found: &Found) -> String {
    let name = found.node.devname.rsplit('/').next().unwrap_or_default();
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    let kind = match found.partition {
        Some(number) => format!("part{number}"),
        None if found.node.number.block => "disk".to_owned(),
        None if letters.is_empty() => found.node.subsystem.clone(),
        None => letters,
    };
    found.interface.map_or_else(|| kind.clone(), |number| format!("if{number}-{kind}"))
}

fn ordinal_key(found: &Found) -> String {
    format!("{ORDINAL}{} {}", found.node.devname, found.node.dir.inode())
}

/// Splits off the further paths to a disk, each with the reason: two pods must not get one disk.
pub(crate) fn one_path_each(found: Vec<Found>) -> (Vec<Found>, Vec<(Found, String)>) {
    let mut first: BTreeMap<(String, String), String> = BTreeMap::new();
    let (mut kept, mut spare) = (Vec::new(), Vec::new());
    for found in found {
        let wwid =
            found.wwid.clone().filter(|_| !matches!(found.hardware, Some(Hardware::Usb { .. })));
        let devname = &found.node.devname;
        match wwid.map(|wwid| first.entry((wwid, role(&found))).or_insert_with(|| devname.clone()))
        {
            Some(other) if other != devname => {
                spare.push((found, format!("it is another path to /dev/{other}")))
            }
            _ => kept.push(found),
        }
    }
    (kept, spare)
}

/// A node keeps its number while it exists. New ones take the free numbers in order.
fn ordinals(keys: &[String], old: &Notes) -> Vec<usize> {
    let mut taken: BTreeSet<usize> = BTreeSet::new();
    let kept: Vec<Option<usize>> =
        keys.iter().map(|key| old.get(key)?.parse().ok().filter(|n| taken.insert(*n))).collect();
    let mut free = (0..).filter(|n| !taken.contains(n));
    kept.into_iter().filter_map(|ordinal| ordinal.or_else(|| free.next())).collect()
}
