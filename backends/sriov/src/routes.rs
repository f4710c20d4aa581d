//! This module finds the NICs that carry a default route of the node.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{Device, Effect, Notes};
use devplug_sysfs::{Interface, Link, Sysfs};

use crate::describe::DEFAULT_ROUTE;
use crate::hardware::{Card, Function, Hardware};
use crate::netlink::{Family, interface_name};
use crate::queries::{Query, QueryReader};

/// Open vSwitch shows no relation between a bridge and its ports. All ports are below this
/// interface.
const OPEN_VSWITCH: &str = "ovs-system";

/// This note lists the devices that the node uses.
const NOTE: &str = "default_route";

#[derive(Debug, Default, PartialEq)]
pub(crate) struct NodeNetwork {
    /// The devices that carry a default route, or are still treated as if they did, each with the
    /// reason.
    in_use: BTreeMap<String, String>,
    /// The reason why the routes are not known.
    routes_error: Option<String>,
    /// Whether no NIC shows an interface, as happens in a pod's own network namespace.
    sees_no_interfaces: bool,
}

impl NodeNetwork {
    /// Reads the routes. Only the interfaces of `cards` are checked to be in this namespace.
    pub(crate) fn read<'a>(
        sysfs: &Sysfs,
        reader: &mut QueryReader,
        (hardware, cards): (&Hardware, impl Iterator<Item = &'a Card>),
        notes: &Notes,
    ) -> Self {
        let shows_hardware = || sysfs.interfaces().iter().flatten().any(Interface::is_hardware);
        let sees_no_interfaces = hardware.interface_names().next().is_none() && !shows_hardware();
        let mut network = Self { sees_no_interfaces, ..Self::default() };
        let mut parents = cards.flat_map(|card| card.parent.interfaces.iter().flatten());
        let is_in_other_namespace = sysfs.is_live() && parents.any(is_missing_from_namespace);

        let mut has_route_over_nic = false;
        for family in [Family::Ipv4, Family::Ipv6] {
            let result = match is_in_other_namespace {
                true => Err("this process is not in the host's network namespace".to_owned()),
                false => Query::Routes(family).get(reader, None),
            };
            let routed = result.map_err(|error| network.routes_error = Some(error)).ok().flatten();
            for top in routed.iter().flat_map(|names| names.split_whitespace()) {
                for name in lower_interfaces(sysfs, top) {
                    let owner = hardware.owner_of(&name);
                    has_route_over_nic |= owner.is_some() || sysfs.interface(&name).is_hardware();
                    let Some(function) = owner else { continue };
                    let stack = if name == top { String::new() } else { format!(", under {top}") };
                    let reason = format!("{name} carries the node's {family} default route{stack}");
                    network.in_use.entry(function.id.to_string()).or_insert(reason);
                }
            }
        }

        // Routes come and go with leases, failovers and boots, so the loss of a route does not free
        // its NIC.
        for id in notes.get(NOTE).into_iter().flat_map(|ids| ids.split(' ')) {
            let mut own =
                hardware.function(id).into_iter().flat_map(|(_, one)| one.all_interfaces());
            let why = match own.any(is_admin_up) {
                _ if !has_route_over_nic => "no other NIC carries one",
                true => "has not been switched off since",
                false => continue,
            };
            let reason = format!("it carried a default route of the node, and {why}");
            network.in_use.entry(id.to_owned()).or_insert(reason);
        }
        network
    }

    pub(crate) fn save(&self, notes: &mut Notes) {
        if !self.in_use.is_empty() {
            notes.insert(NOTE.to_owned(), Vec::from_iter(self.in_use.keys().cloned()).join(" "));
        }
    }

    /// Returns whether the function carries a default route, or is still treated as if it did.
    pub(crate) fn has_default_route(&self, function: &Function) -> bool {
        self.in_use.contains_key(function.id.as_str())
    }

    pub(crate) fn check_default_route(
        &self,
        function: &Function,
        card: &Card,
        device: &mut Device,
    ) {
        let function = if function.is_component_of_parent() { &*card.parent } else { function };
        // A function that a program drives from user space has been taken from the node on purpose.
        if function.is_in_user_space() {
            return;
        }
        let known = self.in_use.get(function.id.as_str()).cloned();
        let possible_use = || {
            let cause = match self.sees_no_interfaces && function.interfaces.is_some() {
                true => "no NIC shows an interface, so this is not the host's network namespace",
                false => self
                    .routes_error
                    .as_deref()
                    .filter(|_| function.all_interfaces().any(is_admin_up))?,
            };
            Some(format!("the node may be using it: {cause}"))
        };
        if let Some(reason) = known.or_else(possible_use) {
            device.find(DEFAULT_ROUTE, Effect::Withheld, reason);
        }
    }
}

/// Returns whether sysfs shows an interface that this process does not have. The index is read
/// twice, because the interface may have just been renamed or moved.
fn is_missing_from_namespace(interface: &Interface) -> bool {
    let index = || interface.index().ok().flatten();
    index().is_some_and(|n| interface_name(n).as_deref() != Some(interface.name()))
        && index().is_some()
}

fn is_admin_up(interface: &Interface) -> bool {
    !matches!(interface.link(), Ok(Some(Link::Off)))
}

/// Returns `top` and every interface that it runs over, at any depth.
fn lower_interfaces(sysfs: &Sysfs, top: &str) -> BTreeSet<String> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![top.to_owned()]);
    while let Some(name) = pending.pop() {
        let interface = sysfs.interface(&name);
        if found.insert(name) {
            let lower = interface.lower().unwrap_or_default();
            if lower.is_empty() && !interface.is_hardware() {
                pending.push(OPEN_VSWITCH.to_owned());
            }
            pending.extend(lower);
        }
    }
    found
}
