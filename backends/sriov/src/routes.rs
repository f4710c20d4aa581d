//! Finds the NICs that the node itself uses.

use std::collections::{BTreeMap, BTreeSet};

use devplug_sdk::{Device, Effect, Notes};
use devplug_sysfs::{Interface, Link, Sysfs};

use crate::describe::DEFAULT_ROUTE;
use crate::errands::{Errands, Question};
use crate::hardware::{Card, Function, Hardware, Role};
use crate::netlink::{Family, interface_name};

/// Open vSwitch shows no tie between a bridge and its ports. They are all below this interface.
const OPEN_VSWITCH: &str = "ovs-system";

#[derive(Debug, Default)]
pub(crate) struct NodeNetwork {
    /// The devices that carry each family's default routes, each with the reason in words.
    carriers: BTreeMap<Family, BTreeMap<String, String>>,
    /// Why the routes are not known.
    doubt: Option<String>,
    /// No NIC shows an interface, as in a pod's own network namespace.
    is_blind: bool,
}

impl NodeNetwork {
    /// While no hardware carries a family's default route, as during a boot, an outage or a VPN's
    /// turn, the devices that last carried one still count.
    pub(crate) fn survey(
        sysfs: &Sysfs,
        errands: &mut Errands,
        hardware: &Hardware,
        notes: &Notes,
    ) -> Self {
        let functions =
            hardware.cards.iter().flat_map(|card| card.parts.iter().chain([&card.whole]));
        let owners: BTreeMap<String, &Function> = functions
            .flat_map(|f| interfaces(f).into_iter().map(move |i| (i.name().to_owned(), f)))
            .collect();
        let shows_hardware = || sysfs.interfaces().iter().flatten().any(Interface::is_hardware);
        let mut network =
            Self { is_blind: owners.is_empty() && !shows_hardware(), ..Self::default() };
        let mut wholes =
            hardware.cards.iter().flat_map(|card| card.whole.interfaces.iter().flatten());
        if sysfs.is_live() && wholes.any(is_foreign) {
            network.doubt = Some("this process is not in the host's network namespace".to_owned());
        }
        for family in [Family::Ipv4, Family::Ipv6] {
            let answer = errands.ask(None, Question::Routes(family));
            let routed = answer.map_err(|doubt| network.doubt = Some(doubt)).ok().flatten();
            let routed = routed.filter(|_| network.doubt.is_none()).unwrap_or_default();
            let carriers = network.carriers.entry(family).or_default();
            let mut is_carried = false;
            for top in routed.split_whitespace() {
                for name in below(sysfs, top) {
                    is_carried |=
                        owners.contains_key(&name) || sysfs.interface(&name).is_hardware();
                    let Some(function) = owners.get(&name) else { continue };
                    let stack = if name == top { String::new() } else { format!(", under {top}") };
                    let reason = format!("{name} carries the node's {family} default route{stack}");
                    carriers.insert(function.id.to_string(), reason);
                }
            }
            if let Some(last) = notes.get(&key(family)).filter(|_| !is_carried) {
                let reason = format!("it carried the node's last {family} default route");
                carriers.extend(last.split(' ').map(|id| (id.to_owned(), reason.clone())));
            }
        }
        network
    }

    pub(crate) fn note(&self, notes: &mut Notes) {
        for (family, carriers) in self.carriers.iter().filter(|(_, all)| !all.is_empty()) {
            notes.insert(key(*family), Vec::from_iter(carriers.keys().cloned()).join(" "));
        }
    }

    pub(crate) fn judge(&self, function: &Function, card: &Card, device: &mut Device) {
        // An auxiliary device that is no subfunction is a facet of the whole.
        let is_facet = matches!(&function.role, Role::Auxiliary { kind, .. } if kind != "sf");
        let function = if is_facet { &card.whole } else { function };
        // One that a program drives has been taken from the node on purpose.
        if function.vfio.is_some() || function.uio.is_some() {
            return;
        }
        let known = self.carriers.values().find_map(|all| all.get(function.id.as_str()).cloned());
        let doubt = || {
            let is_on = |interface: &Interface| !matches!(interface.link(), Ok(Some(Link::Off)));
            let cause = match self.is_blind && function.interfaces.is_some() {
                true => "no NIC shows an interface, so this is not the host's network namespace",
                false => {
                    self.doubt.as_deref().filter(|_| interfaces(function).iter().any(is_on))?
                }
            };
            Some(format!("the node may be using it: {cause}"))
        };
        if let Some(reason) = known.or_else(doubt) {
            device.find(DEFAULT_ROUTE, Effect::Withheld, reason);
        }
    }
}

/// Whether sysfs shows an interface that this process does not have. It looks twice, since the
/// interface may have just been renamed or moved.
fn is_foreign(interface: &Interface) -> bool {
    let index = || interface.index().ok().flatten();
    index().is_some_and(|n| interface_name(n).as_deref() != Some(interface.name()))
        && index().is_some()
}

fn key(family: Family) -> String {
    format!("default_route {family}")
}

/// Its own, and that of its vDPA device under the virtio driver.
fn interfaces(function: &Function) -> Vec<Interface> {
    let virtio = function.vdpa.as_ref().and_then(|vdpa| vdpa.dir.virtio_interfaces().ok()?);
    function.interfaces.clone().into_iter().chain(virtio).flatten().collect()
}

/// `top` and all that it runs over, at any depth.
fn below(sysfs: &Sysfs, top: &str) -> BTreeSet<String> {
    let (mut found, mut open) = (BTreeSet::new(), vec![top.to_owned()]);
    while let Some(name) = open.pop() {
        let interface = sysfs.interface(&name);
        if found.insert(name) {
            let lower = interface.lower().unwrap_or_default();
            if lower.is_empty() && !interface.is_hardware() {
                open.push(OPEN_VSWITCH.to_owned());
            }
            open.extend(lower);
        }
    }
    found
}
