//! This module finds the port that a VF is on, where its PF has several.
//!
//! A VF numbers its own ports, so one that is only on the PF's second port has `dev_port` 0 too.

use std::collections::BTreeSet;

use devplug_sdk::PciAddress;
use devplug_sysfs::{Interface, Sysfs};

use crate::hardware::{Function, Role};
use crate::notes::{ScanNotes, lifetime_key};
use crate::ports::{ETHER, INFINIBAND, Port, Ports, link_type};
use crate::queries::{Query, QueryReader};

const MLX4: &str = "mlx4_core";
/// This stands in a note for a VF that is on more than one port.
const SEVERAL: &str = "several";

pub(crate) struct VfPorts<'a> {
    card: PciAddress,
    ports: &'a [Port<'a>],
    /// Whether the ports differ in number.
    has_several: bool,
    /// The numbers of VFs that mlx4 has put on port 1, on port 2, and on both, in that order.
    counts: Option<[u32; 3]>,
}

impl<'a> VfPorts<'a> {
    pub(crate) fn read(sysfs: &Sysfs, card: &Function, ports: &'a Ports<'a>) -> Self {
        let counts = (card.pci.driver.as_deref() == Some(MLX4))
            .then(|| parse_counts(&sysfs.module_parameter(MLX4, "num_vfs").ok()??));
        Self {
            card: card.pci.address,
            ports: &ports.all,
            has_several: ports.all.windows(2).any(|pair| pair[0].number != pair[1].number),
            counts: counts.flatten(),
        }
    }

    /// Returns the number of the one port that `function` is on. There is none if the PF has no
    /// other port, if the function is on several, or if nothing tells.
    pub(crate) fn only_port(
        &self,
        function: &Function,
        reader: &mut QueryReader,
        notes: &mut ScanNotes,
    ) -> Option<u32> {
        let Role::Virtual { index } = function.role else { return None };
        match self.counts {
            Some([first, ..]) if index < first => return Some(1),
            Some([first, second, _]) if index < first + second => return Some(2),
            Some(counts) if index < counts.iter().sum() => return None,
            _ if !self.has_several => return None,
            _ => {}
        }
        // A pod can take any of the VF's interfaces, so what was seen before still counts.
        let key = lifetime_key("port", function);
        let mut seen =
            BTreeSet::from_iter(self.shown_by(function, reader).iter().map(u32::to_string));
        seen.extend(notes.old.get(&key).cloned());
        let port = if seen.len() > 1 { SEVERAL.to_owned() } else { seen.pop_first()? };
        let number = port.parse().ok();
        notes.new.insert(key, port);
        number
    }

    /// Returns the ports that the VF's own interfaces and RDMA device show it to be on.
    fn shown_by(&self, vf: &Function, reader: &mut QueryReader) -> Vec<u32> {
        let (interfaces, rdma) = (vf.interfaces.as_deref().unwrap_or_default(), vf.rdma_ports());
        let own_numbers = interfaces.iter().filter_map(|interface| interface.port_number().ok());
        let own_numbers = BTreeSet::from_iter(own_numbers.chain(rdma.iter().map(|p| p.number)));
        if own_numbers.len() > 1 {
            return own_numbers.into_iter().collect();
        }
        let Some(interface) = interfaces.first() else {
            let is_infiniband = rdma.first().and_then(|port| port.is_infiniband().ok());
            let own_type = is_infiniband.map(|is| if is { INFINIBAND } else { ETHER });
            return Vec::from_iter(self.only_port_of_type(own_type));
        };
        let by_id = self.port_with_id_of(interface, reader);
        let by_number = || interface.port_number().ok().filter(|number| *number > 1);
        let by_type = || self.only_port_of_type(link_type(interface));
        Vec::from_iter(by_id.or_else(by_number).or_else(by_type))
    }

    fn port_with_id_of(&self, own: &Interface, reader: &mut QueryReader) -> Option<u32> {
        let mut id = |interface: &Interface| {
            Query::Constant(interface.port_id()?).get(reader, Some(self.card)).ok()?
        };
        let own = id(own)?;
        self.only(|port| port.interface.and_then(&mut id).as_ref() == Some(&own))
    }

    fn only_port_of_type(&self, link_type: Option<&str>) -> Option<u32> {
        self.only(|port| link_type.is_some() && port.link_type == link_type)
    }

    /// Returns the number of the port that fits, unless several do.
    fn only(&self, mut fits: impl FnMut(&Port) -> bool) -> Option<u32> {
        let numbers = self.ports.iter().filter(|port| fits(port)).map(|port| port.number);
        let numbers = BTreeSet::from_iter(numbers);
        numbers.first().copied().filter(|_| numbers.len() == 1)
    }
}

/// Parses mlx4's parameter `num_vfs`. A single number counts VFs that are on both ports. The
/// vendor's own driver also takes a form with PCI addresses, which gives `None`.
fn parse_counts(text: &str) -> Option<[u32; 3]> {
    let counts = text.split(',').map(|count| count.parse::<u8>().ok().map(u32::from));
    match counts.collect::<Option<Vec<_>>>()?[..] {
        [both] => Some([0, 0, both]),
        [first, second] => Some([first, second, 0]),
        [first, second, both] => Some([first, second, both]),
        _ => None,
    }
}
