//! This module judges whether a port carries traffic, and what that means for a device.

use devplug_sysfs::{Interface, Link, RdmaPort};
use nix::libc::{ARPHRD_INFINIBAND, ARPHRD_NONE};

use crate::hardware::Function;

/// The reason why a port carries no traffic.
pub(crate) struct Outage {
    /// The port and its state, in words that can follow "its PF".
    text: String,
    /// Whether bringing the interface up may end the outage.
    is_switched_off: bool,
}

/// Judges an InfiniBand port by its `state`, such as `2: INIT`. RDMA needs no IPoIB interface.
pub(crate) fn infiniband_outage(port: &RdmaPort, state: &str) -> Option<Outage> {
    Some(Outage { text: port.outage(state)?, is_switched_off: false })
}

/// Judges a port by its interface. While `bond` is up, the card has another port to send over.
pub(crate) fn interface_outage(interface: &Interface, bond: Option<&Interface>) -> Option<Outage> {
    let (condition, is_switched_off) = match interface.link().ok()?? {
        Link::Up => return None,
        _ if bond.is_some_and(|bond| matches!(bond.link(), Ok(Some(Link::Up)))) => return None,
        // Switching IPoIB off leaves the port as it is. A Chelsio PF has an interface without a
        // type, which only serves to configure its VFs.
        Link::Off
            if matches!(interface.hardware_type(), Ok(Some(ARPHRD_INFINIBAND | ARPHRD_NONE))) =>
        {
            return None;
        }
        Link::Off => ("is administratively down", true),
        Link::NoCarrier => ("has no carrier", false),
    };
    Some(Outage { text: format!("{} {condition}", interface.name()), is_switched_off })
}

/// Returns the reason why `function` has no link. `outages` has an item for each port that it may
/// be on, and one port that works is enough. A whole NIC that is switched off is merely idle,
/// because its pod will bring it up.
pub(crate) fn problem(
    function: &Function,
    outages: &[Option<&Outage>],
    is_part: bool,
) -> Option<String> {
    let counts = |outage: &&&Outage| is_part || !outage.is_switched_off;
    let mut texts = Vec::from_iter(outages.iter().flatten().filter(counts).map(|o| &*o.text));
    // A VF that is switched on shows by its own carrier that it is on a port that is down.
    if texts.is_empty() || (texts.len() < outages.len() && !(is_part && lacks_carrier(function))) {
        return None;
    }
    texts.dedup();
    Some(format!("{}{}", if is_part { "its PF " } else { "" }, texts.join(", and ")))
}

fn lacks_carrier(function: &Function) -> bool {
    let own = function.interfaces.as_deref().unwrap_or_default();
    !own.is_empty() && own.iter().all(|own| matches!(own.link(), Ok(Some(Link::NoCarrier))))
}
