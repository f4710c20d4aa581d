//! This module finds the VFs and NICs that the node itself uses, with or without a default route.
//!
//! The kernel drops an interface's addresses and its master when it changes namespace, so nothing
//! that a pod has set up counts here. Neither does what any interface gets by being switched on.

use std::collections::BTreeMap;

use devplug_sysfs::Interface;

use crate::hardware::{Card, Function};
use crate::netlink::Origin;
use crate::notes::{ScanNotes, lifetime_key};
use crate::queries::{Query, QueryReader};

/// One address of each origin, by the name of its interface.
#[derive(Default, PartialEq)]
pub(crate) struct Addresses {
    fixed: BTreeMap<String, String>,
    leased: BTreeMap<String, String>,
}

impl Addresses {
    /// Reads the node's addresses. If that fails, so does the read of the routes, and then
    /// `default_route` withholds each device that is switched on.
    pub(crate) fn read(reader: &mut QueryReader) -> Self {
        let [fixed, leased] = [Origin::Static, Origin::Lease].map(|origin| {
            let text = Query::Addresses(origin).get(reader, None).ok().flatten();
            let pairs = text.iter().flat_map(|text| text.lines()).filter_map(|l| l.split_once(' '));
            pairs.map(|(name, address)| (name.to_owned(), address.to_owned())).collect()
        });
        Self { fixed, leased }
    }

    /// Returns whether several parts of `card` show an interface, and all of those have a lease.
    pub(crate) fn have_all_leases(&self, card: &Card) -> bool {
        let mut shown = card.children.iter().filter(|part| part.all_interfaces().next().is_some());
        shown.clone().nth(1).is_some() && shown.all(|part| self.lease(part).is_some())
    }

    /// Returns the reason if the node uses `function`. `have_all_leases` is given for a part.
    pub(crate) fn use_of(
        &self,
        function: &Function,
        have_all_leases: Option<bool>,
        notes: &mut ScanNotes,
    ) -> Option<String> {
        // A cloud leases an address to each NIC of a VM, also to those that are meant for pods.
        let counts = have_all_leases.is_some_and(|all| !are_leases_automatic(function, all, notes));
        let evidence = self.setup(function).or_else(|| self.lease(function).filter(|_| counts))?;
        Some(format!("the node uses it: {evidence}"))
    }

    /// Returns what someone has set up on one of the function's interfaces on purpose.
    fn setup(&self, function: &Function) -> Option<String> {
        function.all_interfaces().find_map(|interface| {
            let name = interface.name();
            let address = self.fixed.get(name).map(|ip| format!("{name} has the address {ip}"));
            address
                .or_else(|| Some(format!("{name} is a member of {}", interface.master().ok()??)))
                .or_else(|| Some(format!("{} runs over {name}", interface.upper().ok()??)))
        })
    }

    fn lease(&self, function: &Function) -> Option<String> {
        let mut names = function.all_interfaces().map(Interface::name);
        names.find_map(|name| Some(format!("{name} has leased {}", self.leased.get(name)?)))
    }
}

/// Returns whether a lease on `part` would prove nothing. By default, NetworkManager runs DHCP on
/// every VF of a card, and again on each one that a pod returns.
fn are_leases_automatic(part: &Function, have_all_leases: bool, notes: &mut ScanNotes) -> bool {
    let Some(interfaces) = &part.interfaces else { return false };
    let key = lifetime_key("leases", part);
    let is_automatic = have_all_leases || interfaces.is_empty() || notes.old.contains_key(&key);
    if is_automatic {
        notes.new.insert(key, "automatic".to_owned());
    }
    is_automatic
}
