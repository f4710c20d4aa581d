//! This module reads where a card's NVLinks lead. Only the card itself is asked, because another
//! card may hang.

use devplug_sdk::PciAddress;
use nvml_wrapper_sys::bindings as c;

use super::error::{ProbeError, optional};
use super::handle::Handle;
use super::raw;

/// This is twice the limit in NVML's header, which the newest cards exceed.
const MAX_LINKS: u32 = 36;
/// One NVLink outweighs any difference in PCIe and NUMA placement.
const WEIGHT: u32 = 100;

/// A card's active links.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Links {
    /// The address at the far end of each link that is not known to lead to a switch.
    direct: Vec<PciAddress>,
    switched: u32,
}

impl Links {
    pub(super) fn read(gpu: &Handle) -> Result<Self, ProbeError> {
        let mut links = Self::default();
        for number in 0..MAX_LINKS {
            let link = gpu.next_call().link_wrapper_for(number);
            if optional(link.is_active())? != Some(true) {
                continue;
            }
            if optional(raw::remote_type(gpu.next_call(), number))?
                == Some(c::nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH)
            {
                links.switched += 1;
            } else if let Some(far) = optional(link.remote_pci_info())? {
                links.direct.extend(far.bus_id.parse::<PciAddress>());
            }
        }
        Ok(links)
    }

    /// Returns the weight of the links to the card at `address`, whose own links are `theirs`.
    pub(crate) fn weight(&self, address: Option<PciAddress>, theirs: &Self) -> u32 {
        let direct = self.direct.iter().filter(|far| Some(**far) == address).map(|_| WEIGHT);
        direct.sum::<u32>() + WEIGHT * self.switched.min(theirs.switched)
    }
}
