//! This module finds the VFs and NICs that the node itself uses, with or without a default route.
//!
//! The kernel drops an interface's addresses and its master when it changes namespace, so nothing
//! that a pod has set up counts here. Neither does what any interface gets by being switched on.

use std::collections::BTreeMap;

use devplug_sdk::DeviceId;
use devplug_sysfs::Interface;

use crate::hardware::{Card, Function};
use crate::netlink::Origin;
use crate::notes::{ScanNotes, lifetime_key};
use crate::queries::{Query, QueryReader};

/// One address of each origin, by the name of its interface.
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

    /// Returns the functions of `card` that the node uses, each with the reason.
    pub(crate) fn uses(&self, card: &Card, notes: &mut ScanNotes) -> BTreeMap<DeviceId, String> {
        let parts = Vec::from_iter(card.children.iter().map(|part| (part, part.all_interfaces())));
        let mut shown = parts.iter().filter(|(_, own)| !own.is_empty());
        let have_all_leases =
            shown.clone().count() > 1 && shown.all(|(_, own)| self.lease(own).is_some());
        let of_parts = parts.iter().map(|(part, own)| {
            let lease = self.lease(own);
            let is_automatic = are_leases_automatic(part, have_all_leases, notes);
            (*part, self.setup(own).or(lease.filter(|_| !is_automatic)))
        });
        // A cloud leases an address to each NIC of a VM, also to those that are meant for pods.
        let whole = (&card.parent, self.setup(&card.parent.all_interfaces()));
        let reason = |(function, evidence): (&Function, Option<String>)| {
            Some((function.id.clone(), format!("the node uses it: {}", evidence?)))
        };
        of_parts.chain([whole]).filter_map(reason).collect()
    }

    /// Returns what someone has set up on one of `interfaces` on purpose.
    fn setup(&self, interfaces: &[Interface]) -> Option<String> {
        interfaces.iter().find_map(|interface| {
            let name = interface.name();
            let address = self.fixed.get(name).map(|ip| format!("{name} has the address {ip}"));
            address
                .or_else(|| Some(format!("{name} is a member of {}", interface.master().ok()??)))
                .or_else(|| Some(format!("{} runs over {name}", interface.upper().ok()??)))
        })
    }

    fn lease(&self, interfaces: &[Interface]) -> Option<String> {
        let mut names = interfaces.iter().map(Interface::name);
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
