//! This module finds the functions that events concern, and reads those again.
//!
//! Each function here returns `None` if other functions may have changed too. A scan of all follows
//! then, so it does no harm that some cards have been read again by then.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use devplug_sdk::{ChangesRequest, DeviceId, Event, PciAddress};
use devplug_sysfs::Sysfs;

use crate::hardware::Hardware;
use crate::walker::Walker;

/// The functions that have been read again.
#[derive(Default)]
pub(crate) struct Reread {
    /// The functions to report, by the index of their card. `None` stands for all of a card.
    pub(crate) cards: BTreeMap<usize, Option<BTreeSet<DeviceId>>>,
    pub(crate) removed: Vec<DeviceId>,
}

/// Brings `hardware` up to date for the functions that `request` concerns.
pub(crate) fn reread(
    request: &ChangesRequest,
    sysfs: &Sysfs,
    walker: &mut Walker,
    hardware: &mut Hardware,
) -> Option<Reread> {
    // Unreadable functions are in no card, and come first in a snapshot.
    hardware.unreadable.is_empty().then_some(())?;
    let mut by_card: BTreeMap<usize, BTreeSet<PciAddress>> = BTreeMap::new();
    for address in named_addresses(request, sysfs, hardware)? {
        let known = |address: PciAddress| hardware.function(&address.to_string());
        let (card, _) = match known(address) {
            Some(function) => function,
            None => match sysfs.pci_device(address).physical_function() {
                Some(pf) => known(pf)?,
                // The VF left its PF before this event.
                None if walker.is_known_vf(address) => continue,
                None => return None,
            },
        };
        by_card.entry(card).or_default().insert(address);
    }
    walker.begin().ok()?;
    let mut reread = Reread::default();
    for (index, named) in by_card {
        let (old, mut changed) = (&hardware.cards[index], BTreeSet::new());
        let card = walker.reread(old, &named)?;
        let mut before = card.is_wanted.then_some(&card.parent.id);
        for function in &card.children {
            match hardware.function(function.id.as_str()) {
                Some((_, known)) if std::ptr::eq(known, &**function) => {}
                Some(_) => changed.extend([function.id.clone()]),
                None => changed.extend([before?.clone(), function.id.clone()]),
            }
            before = Some(&function.id);
        }
        changed.insert(card.parent.id.clone());
        let is_whole = card.has_vfs_or_sfs != old.has_vfs_or_sfs;
        let replaced = hardware.replace_card(index, card);
        let current = changed.iter().filter_map(|id| Some(hardware.function(id.as_str())?.1));
        // A function's findings depend on the other members of its IOMMU group.
        if replaced.iter().map(Arc::as_ref).chain(current).any(|one| hardware.has_vfio_beside(one))
        {
            return None;
        }
        let ids = replaced.iter().map(|function| &function.id);
        reread.removed.extend(ids.filter(|id| hardware.function(id.as_str()).is_none()).cloned());
        reread.cards.insert(index, (!is_whole).then_some(changed));
    }
    Some(reread)
}

/// Returns the PCI functions that the request names. An auxiliary device counts as its parent.
fn named_addresses(
    ChangesRequest { request, devices, .. }: &ChangesRequest,
    sysfs: &Sysfs,
    hardware: &Hardware,
) -> Option<BTreeSet<PciAddress>> {
    let requested = devices.iter().filter_map(|id| hardware.function(id.as_str()));
    let mut addresses = BTreeSet::from_iter(requested.map(|(_, function)| function.pci.address));
    let owner = |name: &str| hardware.owner_of(name).map(|function| function.pci.address);
    let mut has_unknown_interface = false;
    for event in &request.events {
        match event {
            Event::Uevent(keys) => {
                _ = addresses.insert(last_address(keys.get("DEVPATH")?.as_ref())?)
            }
            Event::Link(name) => {
                addresses.extend(owner(name));
                match sysfs.interface(name).device_path() {
                    Some(dir) => _ = addresses.insert(last_address(dir.path())?),
                    None => has_unknown_interface |= owner(name).is_none(),
                }
            }
            // A bond, a bridge or an address can concern any interface.
            Event::Routes => return None,
        }
    }
    // An interface that is renamed on its way into a pod is announced only by its new name.
    if has_unknown_interface {
        let present = sysfs.interfaces().ok()?;
        let present = BTreeSet::from_iter(present.iter().map(|interface| interface.name()));
        let gone = hardware.interface_names().filter(|name| !present.contains(name));
        addresses.extend(gone.filter_map(owner));
    }
    Some(addresses)
}

/// Returns the PCI function that the device at this path in sysfs is, or belongs to.
fn last_address(path: &Path) -> Option<PciAddress> {
    path.iter().rev().find_map(|part| part.to_str()?.parse().ok())
}
